"""The simulator's own models of the market, which are fitted on the train split."""
