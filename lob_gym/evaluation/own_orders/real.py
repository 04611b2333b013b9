"""A user's orders together with the data: where each one is, and what is known to have happened to it."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Dataset
from lob_gym.data.builder.conventions import check_timezone
from lob_gym.data.readers.own_orders import read_own_orders
from lob_gym.evaluation.own_orders.finding import Sighting, find_orders
from lob_gym.evaluation.own_orders.placing import place_orders
from lob_gym.evaluation.own_orders.removal import without_orders


class RealOrders:
    """The orders of a table that some data covers, by tape and then by time.

    Args:
        table: A frame, or the path of a CSV or Parquet file.
        dataset: The market data of those times.
        timezone: The zone of any times that have none. By default it is the market's.

    Attributes:
        dataset: As given.
        orders: Each order, on its tape.
        sightings: What the tape shows of each, or ``None`` if it was not found there.
        left_out: How many of the table's orders are not among these, by the reason.
    """

    def __init__(self, table: Any, dataset: Dataset, timezone: str | None = None) -> None:
        check_timezone(timezone)
        stated = read_own_orders(table, timezone or dataset[0].info.timezone, dataset.dates)
        placed, self.left_out = place_orders(stated, dataset)
        self.dataset = dataset
        self.orders = sorted(placed, key=lambda order: order.tape)
        self.sightings: list[Sighting | None] = []
        for tape, numbers in self.by_tape():
            self.sightings += find_orders(dataset[tape], [self.orders[number] for number in numbers])

    def __len__(self) -> int:
        return len(self.orders)

    def by_tape(self) -> Iterator[tuple[int, list[int]]]:
        """Yield the number of each tape that has orders, with the numbers of those."""
        for tape, numbers in itertools.groupby(range(len(self)), lambda number: self.orders[number].tape):
            yield tape, list(numbers)

    def column(self, name: str) -> NDArray[np.int64]:
        """Collect an attribute that every order has."""
        return np.array([getattr(order, name) for order in self.orders], np.int64)

    @functools.cached_property
    def delays_ns(self) -> NDArray[np.int64]:
        """How long each order that was found took to reach the exchange."""
        pairs = zip(self.orders, self.sightings, strict=True)
        return np.array(
            [sighting.arrived_ns - order.sent_ns for order, sighting in pairs if sighting], np.int64
        )

    def fill_times_ns(self, number: int) -> list[int]:
        """Give the times of an order's fills: the exchange's if the tape shows them all, and else the table's."""
        order = self.orders[number]
        sighting = self.sightings[number]
        if sighting and sighting.taken + sum(size for _, size in sighting.fills) == order.filled:
            on_arrival = [sighting.arrived_ns] if sighting.taken else []
            return on_arrival + [time_ns for time_ns, _ in sighting.fills]
        return [fill.time_ns for fill in order.fills]

    def dataset_without_them(self) -> Dataset:
        """Make the dataset in whose books none of the orders rests. Its tapes keep their numbers."""
        sources: list[Any] = list(self.dataset.sources)
        for tape, numbers in self.by_tape():
            found = [(self.orders[number], self.sightings[number]) for number in numbers]
            sources[tape] = without_orders(self.dataset[tape], found)
        return Dataset(sources, self.dataset.days)
