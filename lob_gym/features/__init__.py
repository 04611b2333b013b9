"""Features: what an agent or a guard can read from the market, beyond the book itself."""
