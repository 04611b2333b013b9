"""Where a DBN file names its schema."""

SCHEMA = slice(24, 26)
MIXED = b"\xff\xff"
"""No one schema, as in a live capture."""
BOOK_SCHEMAS = (b"\0\0", b"\1\0", b"\2\0", MIXED)
