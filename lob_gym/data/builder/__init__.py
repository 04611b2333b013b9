"""Turns the records that readers decode into tapes, whatever the format.

``tape_builder`` runs the steps. ``order_book`` replays a feed of orders. A feed of price levels is first put right by
``reconciling``, and then replayed by ``level_book``.

Reconciling has these parts, each of which acts only on the evidence of enough trades:

1. ``sampling`` calls a book sampled if its updates keep to a regular interval, or if they never come in bursts and
   follow trades neither at once nor at a steady lag.
2. ``trade_lag`` and ``retiming`` move the trades to the book's clock.
3. ``repeated_trades`` drops copies. On a sampled or consolidated book without trade ids, it may drop half of each set
   of identical rows. That loses some true trades, which errs towards making a resting order dearer.
4. ``outages`` finds where a stream stopped. A book of updates may have lost removals there, so it starts again empty,
   and the break lasts another minute while it fills. Nor is such a book carried across midnight after a silence of
   over an hour, except on a futures exchange.

In a feed of levels, a level that enters or leaves the view makes no event. When a trade empties a level and nothing is
known behind it, the level shows one unit until the next book. On a market that never closes, the part of a trade beyond
its level's size is an execution and not a hidden trade, because those books are sent in batches and lag.

Float32 values are recovered for each day, and separately for a book and its trades. Where the rounded prices all lie on
a coarser decimal grid, nothing shows that a tick was lost.
"""
