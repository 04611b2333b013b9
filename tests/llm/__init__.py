"""Tests of language models as agents and as the Factory."""
