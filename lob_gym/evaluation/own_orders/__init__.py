"""Sets a user's real orders beside the simulator: finds them in the data, replays them, and prices the alternative."""
