"""Gymnasium and PettingZoo environments, and their rendering.

An environment can be pickled at any step. The pickle refers to its tape without holding a copy, and environments in
other processes, forked or spawned, share one memory-mapped tape.

A vector environment's info follows Gymnasium's masks. Where ``info["_time"]`` is true, a lane has begun an episode, and
a figure that does not exist is NaN and false in its mask. A wrapper that turns arrays into tensors gets ``side`` as 1
or -1, and ``data`` as the tape's number.

Where several agents share a book, the mid is the tape's, so that none can move another's benchmark. If their orders
would cross the tape's touch, actions are priced from that touch. Messages that arrive together, and the crossings at
the deadline, are shuffled by the seed.
"""
