"""Reads paths as bytes and as typed columns, whatever the format of market data."""
