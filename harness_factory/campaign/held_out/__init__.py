"""The usual campaign's scoring: forward in time before the test split, and then once on that split."""
