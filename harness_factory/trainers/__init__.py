"""Trainers, each of which fits an agent for any harness."""
