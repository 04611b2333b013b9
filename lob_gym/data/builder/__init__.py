"""Turns the records that readers decode into tapes, whatever the format.

``tape_builder`` runs the steps. ``order_book`` replays a feed of orders. A feed of price levels is first put right by
``reconciling``, and then replayed by ``level_book``.
"""
