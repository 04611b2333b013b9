"""Training with Stable-Baselines3. Only ``recipes`` can be imported without the ``sb3`` extra.

The control variate's regression reads the book as it would be without our footprint, so no action changes its
prediction. It undervalues a signal that is not linear and acts beyond the next decision. To train without it, give
``Training`` a ``Recipe`` with ``hedged=False``.
"""
