"""A ``MESSAGE_QUEUE``: a trader's wire to the exchange, or the decisions that a guarded agent is still making."""

import numpy as np

from lob_gym.jit import Record, inline
from lob_gym.sim.kernels.layout import UNBOUNDED
from lob_gym.tasks.task import IN_FLIGHT


@inline
def _entry(queue: Record, number: int) -> Record:
    return queue.ring[np.uint64(number) % np.uint64(IN_FLIGHT)]


@inline
def clear_messages(queue: Record) -> None:
    """Empty a queue."""
    queue.pushed = 0
    queue.popped = 0


@inline
def message_count(queue: Record) -> int:
    """Count the messages that wait."""
    return int(queue.pushed - queue.popped)


@inline
def message_at(queue: Record, place: int) -> Record:
    """Give one of the messages that wait, counted from the oldest."""
    return _entry(queue, queue.popped + place)


@inline
def has_message_for(queue: Record, slot: int) -> bool:
    """Tell whether any message that waits is for this order."""
    found = False
    for place in range(message_count(queue)):
        found |= message_at(queue, place).slot == slot
    return found


@inline
def next_due_ns(queue: Record) -> int:
    """Give the time at which the oldest message falls due, or ``UNBOUNDED`` if there is none."""
    return int(_entry(queue, queue.popped).due_ns) if message_count(queue) else UNBOUNDED


@inline
def last_due_ns(queue: Record) -> int:
    """Give the time at which the newest message falls due, or ``-UNBOUNDED`` if there is none."""
    return int(_entry(queue, queue.pushed - 1).due_ns) if message_count(queue) else -UNBOUNDED


@inline
def push_message(queue: Record, due_ns: int, slot: int, limit: int, quantity: int, inside: bool) -> Record:
    """Add a message and give its record. In a full queue, it replaces the newest."""
    if message_count(queue) == IN_FLIGHT:
        queue.pushed -= 1
    message = _entry(queue, queue.pushed)
    message.due_ns = due_ns
    message.slot = slot
    message.limit = limit
    message.quantity = quantity
    message.inside = inside
    queue.pushed += 1
    return message


@inline
def pop_message(queue: Record) -> Record:
    """Take out the oldest message. Its record is valid until the next is pushed."""
    message = _entry(queue, queue.popped)
    queue.popped += 1
    if not message_count(queue):
        clear_messages(
            queue
        )  # so that the ring's first entry, which is in the processor's cache, serves again
    return message
