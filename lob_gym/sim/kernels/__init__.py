"""The simulator's numba kernels, and the records that they read and write.

Inside the kernels every price is multiplied by its order's sign, which is 1 for a buy and -1 for a sell. A higher price
is then always more aggressive, and buys and sells share all their code. Comments speak of a buy resting at a price P.
The *near* touch is the best price on the order's own side, and the *far* touch the best on the other. "Shares" are the
tape's integer size units; only observations and outcomes are in the instrument's own.
"""
