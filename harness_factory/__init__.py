"""Harnesses, and the campaigns that evolve them."""
