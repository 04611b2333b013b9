"""One reader for each format of market data. Slow libraries load only once a file has to be parsed."""

VERSION = 3
"""Part of every cache key. Raise it when a reader starts to give another tape for the same file."""
