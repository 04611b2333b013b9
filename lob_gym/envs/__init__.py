"""Gymnasium and PettingZoo environments, and their rendering."""
