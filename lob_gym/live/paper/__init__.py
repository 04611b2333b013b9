"""A venue on paper for a live trader, which fills by the simulator's exchange, on a recorded tape or on a stream."""
