"""Factories that need no model."""
