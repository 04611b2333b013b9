"""Lists the actions that a record can ask of a book. Their order matters, as code compares them to pick out ranges."""

SKIP = 0

# Actions on a book of orders.
NEW = 1
"""Adds an order."""
REDUCE = 2
"""Cancels ``size`` of an order, which removes it if that is all of it or more."""
MODIFY = 3
"""Gives an order this price and size."""
REPLACEMENT = 4
"""Adds an order on the side of the one just removed. It is the second half of a replace."""
EXECUTION = 5
"""Executes part of an order, which the feed does not mention again."""
FILL = 6
"""Executes part of an order, which a later ``REDUCE`` or ``MODIFY`` repeats."""

# Actions on either kind of book.
TRADE = 7
"""Reports an aggressor, whose ``FILL`` records may follow. ``side`` is the aggressor's, or 0."""
PRINT = 8
"""Reports a trade that cannot have met a displayed order."""
CROSS = 9
"""Reports the trade of an auction."""
STATUS = 10
"""Halts or resumes trading. ``price`` is as for a tape's ``HALT``."""
CLEAR = 11
"""Empties the book. With a side it empties only that side, and with a price too, only from the best to that price."""
RESTORE = 12
"""Adds an order of a snapshot."""

# Actions on a book of price levels.
LEVEL = 13
"""Sets a level's total to ``size``."""
QUOTE = 14
"""Sets a level that is the only one known on its side."""
GAP = 15
"""Says that messages were lost from this time, so that the book is unknown until the next ``CLEAR``."""
