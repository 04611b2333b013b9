"""What a Factory reads and returns, and the Factories that need no language model."""
