"""Rewrites the future of a tape, for tests of look-ahead."""

import numpy as np

from lob_gym import Tape
from lob_gym.data import Messages
from lob_gym.data.layout import ADD, ASKS, HIDDEN, PRICE, SIZE

_TAIL_EVENTS = 2000
_LARGEST = 10_000_000


def scrambled(tape: Tape, cut_ns: int, until_ns: int, random: np.random.Generator, variant: int = 0) -> Tape:
    """The tape up to ``cut_ns``, followed until ``until_ns`` by events and books that never happened.

    ``variant`` picks the kind and side of the first, so that a rare kind is not left to chance.
    """
    kept = tape.count_until(cut_ns)
    rows = random.choice(np.flatnonzero(tape.events["quoted"][:kept]), _TAIL_EVENTS)
    shifts = tape.info.tick * random.integers(1, 30, _TAIL_EVENTS) * random.choice([-1, 1], _TAIL_EVENTS)
    shifts = np.maximum(shifts, tape.info.tick - tape.events["bid"][rows])
    book = tape.book[rows].astype(np.int64)
    book[..., PRICE] = np.clip(book[..., PRICE] + shifts[:, None, None], 1, 2**31 - 1)
    # Far wider and larger than anything real, so that a maximum or a median of the whole tape moves too.
    book[:, ASKS, :, PRICE] = np.minimum(book[:, ASKS, :, PRICE] + abs(shifts[:, None]) * 50, 2**31 - 1)
    book[..., SIZE] = np.sign(book[..., SIZE]) * random.integers(1, _LARGEST, book.shape[:-1])
    book[book[..., SIZE] == 0] = 0
    halves = random.integers(2, size=_TAIL_EVENTS)
    kinds = random.integers(ADD, HIDDEN + 1, _TAIL_EVENTS)
    halves[0] = variant % 2
    kinds[0] = ADD + variant % HIDDEN
    tail = Messages(
        time=np.sort(
            np.append(random.integers(cut_ns + 1, until_ns, _TAIL_EVENTS - 2), [cut_ns + 1, until_ns])
        ),
        kind=kinds,
        order_id=random.permutation(tape.order_ids[rows]),
        size=random.integers(1, _LARGEST, _TAIL_EVENTS),
        price=book[np.arange(_TAIL_EVENTS), halves, 0, PRICE],
        side=1 - 2 * halves,
    )
    messages = Messages._make(map(np.append, tape.until(cut_ns).messages(), tail))
    return Tape.build(tape.info, messages, np.concatenate([tape.book[:kept], book.astype(np.int32)]))
