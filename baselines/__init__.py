"""Reference policies, the embedded learner and Stable-Baselines3 training."""
