"""Stable-Baselines3 and harnesses: as a campaign's agent, and as one model that trains across mutations."""
