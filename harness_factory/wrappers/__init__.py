"""Wrappers that put a harness on an environment. Their spaces never change, whatever the harness."""
