"""Policies: an agent with its harness, its feature models and its contract. ``make_policy`` makes every one."""
