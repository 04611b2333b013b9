"""The live trader's kernels. They keep a short tape up to date, and run the simulator's own kernels on it."""
