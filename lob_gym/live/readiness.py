"""Whether a feed has what a policy needs, whether it can be trusted now, and whether the features are warm."""

from dataclasses import dataclass, field

from lob_gym.data.layout import NS
from lob_gym.errors import SettingError
from lob_gym.live.commands import NEVER_NS
from lob_gym.live.instrument import Instrument
from lob_gym.live.playbook import Playbook
from lob_gym.live.settings import LiveSettings

_EVENTS_WITHOUT_TRADES = 5_000
"""A feed that has had so many events and no trade is taken to have none."""


@dataclass(slots=True)
class FeedRecord:
    """What a feed has shown so far.

    Attributes:
        lacks_book: Whether the next book follows from no earlier one.
        has_gap: Whether that is because messages were lost.
        heard_ns: The time of the last book.
        unquoted_ns: Since when the book has been crossed or one-sided, if it is.
        since_ns: Since when it has run without a break.
        events_before: How many events it had had by then.
        has_trades: Whether it has had a trade.
        has_order_events: Whether it has had an event of a single order.
        given: The names of the user's features that have had a value.
        fault: Why it cannot be trusted, or an empty string.
    """

    lacks_book: bool = True
    has_gap: bool = False
    heard_ns: int = 0
    unquoted_ns: int = NEVER_NS
    since_ns: int = 0
    events_before: int = 0
    has_trades: bool = False
    has_order_events: bool = False
    given: set[str] = field(default_factory=set)
    fault: str = "the feed has had no book"

    def begin_anew(self, time_ns: int, event_count: int) -> None:
        """Note the first book, or the first after a gap or a silence."""
        self.lacks_book = False
        self.has_gap = False
        self.since_ns = time_ns
        self.events_before = event_count

    def judge(self, now_ns: int, is_quoted: bool, stale_ns: int, crossed_ns: int) -> int:
        """Work out :attr:`fault`, and return when the passing of time alone could next change it."""
        self.unquoted_ns = NEVER_NS if is_quoted else min(self.unquoted_ns, now_ns)
        stale_from_ns = self.heard_ns + stale_ns + 1
        crossed_from_ns = min(NEVER_NS, self.unquoted_ns + crossed_ns)
        if self.lacks_book:
            self.fault = "the feed lost messages" if self.has_gap else "the feed has had no book"
        elif now_ns >= stale_from_ns:
            self.fault = "the feed was stale"
        elif now_ns >= crossed_from_ns or (self.fault and not is_quoted):
            self.fault = "the book was crossed or one-sided"
        else:
            self.fault = ""
        return NEVER_NS if self.fault else min(stale_from_ns, crossed_from_ns)


def levels_needed(playbook: Playbook, instrument: Instrument) -> int:
    """Count the levels that a policy reads, of those that its own data had."""
    return min(playbook.needs.levels, instrument.levels)


def require_feed(playbook: Playbook, instrument: Instrument, settings: LiveSettings) -> None:
    """Refuse a policy that needs what the settings say the feed lacks, or what is not known of the instrument."""
    needs = playbook.needs
    if settings.levels is not None:
        _require_levels(playbook, instrument, settings.levels)
    if needs.trades and instrument.has_trades and not settings.trades:
        raise SettingError("the policy reads trades, and the feed has none")
    if needs.order_events and settings.order_events is False:
        raise SettingError(
            "the policy reads CANCEL_RATE, which needs each order's events, and the feed has none"
        )
    if playbook.reads_lots and not instrument.info.lot:
        raise SettingError(
            "the policy counts quantities in lots, and does not say its instrument's: give lot=, which is the round "
            "lot of a US stock and a typical trade of anything else, or give data= to read it from"
        )
    if playbook.task.kind.follows_volume and not instrument.usual_volume:
        raise SettingError(
            "the policy is paced by its instrument's usual volume, and does not say it: give data= to fit it on"
        )
    for name in playbook.view.fitted:
        if name not in playbook.models:
            raise SettingError(
                f"{name} has not been fitted; evaluate and evolve each save a policy that has it"
            )


def require_shown(
    playbook: Playbook, instrument: Instrument, record: FeedRecord, levels: int, event_count: int
) -> None:
    """Refuse to begin an order on a feed that has shown that it lacks what the policy needs."""
    needs = playbook.needs
    _require_levels(playbook, instrument, levels)
    if (
        needs.trades
        and instrument.has_trades
        and not record.has_trades
        and event_count >= _EVENTS_WITHOUT_TRADES
    ):
        raise SettingError(f"the policy reads trades, and the feed has had none in {event_count:,} events")
    if needs.order_events and not record.has_order_events:
        raise SettingError(
            "the policy reads CANCEL_RATE, which needs each order's events: give them to on_order"
        )
    for name in needs.own_features:
        if name not in record.given:
            raise SettingError(f"the policy reads your feature {name}: give its values to on_feature")


def _require_levels(playbook: Playbook, instrument: Instrument, levels: int) -> None:
    needed = levels_needed(playbook, instrument)
    if levels < needed:
        raise SettingError(f"the policy reads {needed} levels of the book, and the feed shows {levels}")


def why_cold(playbook: Playbook, record: FeedRecord, now_ns: int, event_count: int) -> str:
    """Say why the features do not yet have their usual values, or give an empty string."""
    if record.lacks_book:
        return record.fault
    for name in playbook.models:
        if playbook.model_at(name, now_ns) is None:
            return f"{name} is 0, as it was fitted on data that is later than this time"
    needs = playbook.needs
    if now_ns - record.since_ns < needs.warm_ns:
        return (
            f"the feed has run for {(now_ns - record.since_ns) // NS} s, and they need {needs.warm_ns / NS:g}"
        )
    if event_count - record.events_before < needs.warm_events:
        return (
            f"the feed has had {event_count - record.events_before} events, and they need {needs.warm_events}"
        )
    return ""
