"""Training with Stable-Baselines3. Only ``recipes`` can be imported without the ``sb3`` extra."""
