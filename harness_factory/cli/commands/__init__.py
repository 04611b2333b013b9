"""One module per command. Each imports what is slow inside the command, so that `--help` stays quick."""
