"""Each task kind's rules: what an action asks for, its own slots, its reward and its end."""
