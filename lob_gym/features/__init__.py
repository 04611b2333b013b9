"""Features: what an agent or a guard can read from the market, beyond the book itself.

A built-in feature is a small state that one event advances. A tape's column is that update in a loop, and the live
trader runs the same update as events come. A user's feature is a function of a whole tape. A column is computed once
for a tape and a lookback, and takes 4 bytes for each event and slot.

To add a built-in feature:

1. Write its update in ``signals.py``, with a number and a branch in ``update_signal``. A sum over the window needs only
   ``sums=``. Anything else that it remembers is a field of ``STATE`` in ``states.py``.
2. Give it an entry in ``built_in.py``, with ``directional=True`` on any slot that a seller must see negated.
3. List it after ``VOLUME`` there and in ``sets.py``, so that no existing slot moves.

The grammar, the mutations and the prompts follow from the entry.
"""
