"""Language models as agents and as the Factory."""
