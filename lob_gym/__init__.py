"""Limit-order placement on replayed order books."""
