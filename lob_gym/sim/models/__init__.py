"""The simulator's own models of the market, which are fitted on the train split.

Reaction is fitted on *leads*: best bids that rise into the spread from one time stamp to the next, so that no order ids
are needed. A lead's answer is the first better bid within 1 s. It lasts until the best bid is back at or below the
lead, or for 30 s at most. Even in plain replay the tape outbids some of our orders, so rivals make up only the
difference from real leads.

Impact is linear in size, because with a concave impact that decays, buying and selling back could earn money. The power
of three in the proportional queue model is a constant, which was fitted to the fates of real orders.
"""
