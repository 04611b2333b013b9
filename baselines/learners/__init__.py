"""The built-in learners, which fit each action's advantage from paired rollouts."""
