"""The grid of legal prices, as kernels read it."""

from lob_gym.jit import Record, inline


@inline
def tick_above(grid: Record, price: int) -> int:
    """Give the step from a price to the next higher one. The price may be negated, as a seller's is.

    ``grid`` is any record with a ``tick``, a ``low_tick`` and the ``boundary`` below which that applies.
    """
    is_high = max(price, -price - 1) >= grid.boundary
    return int(grid.tick if is_high else grid.low_tick)
