"""Says where the header of a DBN file names its schema, and which schemas have a book."""

SCHEMA_BYTES = slice(24, 26)
MIXED_SCHEMA = b"\xff\xff"
"""Stands for no one schema, as in a live capture."""
BOOK_SCHEMAS = (b"\0\0", b"\1\0", b"\2\0", MIXED_SCHEMA)
"""The codes of MBO, MBP-1 and MBP-10, and of a mixture that may hold them."""
