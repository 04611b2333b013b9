"""Lists the rules that have changed since the first release in a way that can move a stored figure, oldest first.

A campaign stores how many there were when it began. Add to the end, and never remove one.
"""

_UNSEEN_LEVELS = (
    "the levels past the visible book are those usual on the tape, and a verdict counts their cost"
)
_VWAP = "our impact moves the VWAP too"
_LASTING = "the part of a cost that is lasting impact is shown apart"

REVISIONS = (
    "a p-value needs 10 blocks",
    "an agent of your own is asked for one row at a time, in time order",
    "the audit cuts your features short at all times of every tape, and no longer replays the agent",
    "dates= splits the dates that it keeps, not those of the whole folder",
    "shares that crossed our price fill us once, however often they are posted again",
    "nothing is taken from a crossed or locked book",
    "no episode spans a silence that the tape's own pace cannot explain",
    "fees, the tick and the round lot follow a US stock's price, and more venues have usual fees",
    "a fee for each futures contract is divided by its multiplier",
    "queue_ahead does not cap a queue that is in view",
    "a model's thinking and cache writes count against the budget, and its answer is read in any wrapping",
    "a model's prompt is in plain units, and a model Factory reads whole episodes",
    "files that share a ticker and date are compared by content",
    "an ITCH execution keeps the price that it states",
    "a trade with no fill record executes the orders that it took",
    "halts between Databento's trades go by the market's own pace, and a day starts at its first whole book",
    "halts and breaks do not count as time in splits, folds, blocks and the usual volume",
    "the bound on reaction counts a parent order's children of every size",
    "trades are matched to their book and count once, and no episode spans a time when either had stopped",
    "on a sampled book an order acts at the next sample",
    _UNSEEN_LEVELS,
    "past five lots, a resting order fills no more than trades at or through its price",
    _VWAP,
    "the tick may change with the price, and an inverse contract's fee is a share of its face value",
    _LASTING,
)

REVISED_FIGURES = {
    _UNSEEN_LEVELS: "beyond_book_bps",
    _VWAP: "vwap_slippage_bps",
    _LASTING: "lasting_impact_bps",
}
"""Maps a rule to the risk figure that it adds or redefines."""
