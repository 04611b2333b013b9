"""Counts what language models use against a budget.

A reply from the cache counts as it did when it was made, and a prompt counts once however often it is asked.
So a rerun, or a resumed run, stops where an unbroken one does.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from harness_factory.budget import Budget, BudgetExhaustedError, Spend
from harness_factory.llm.store import Call, ExpectedUse, Journal, Reply
from lob_gym.errors import StorageError

Use: TypeAlias = NDArray[np.float64]
"""An amount of each of ``UNITS``."""

UNITS = ("calls", "tokens", "dollars", "minutes")
DEFAULT_CAPS = {"calls": 2_000, "dollars": 10.0}
"""These apply to a budget that limits none of calls, tokens and dollars."""
_CALLS = UNITS.index("calls")
_FEWEST_CALLS_FOR_A_MEAN = 8
"""This keeps one long reply, early in a harness's run, from being taken for the usual length."""


def measure_call(tokens: float = 0, dollars: float | None = 0, seconds: float = 0) -> Use:
    """Give the use of one call. An unknown price adds nothing here; :class:`Tally` remembers that there was one."""
    return np.array([1, tokens, dollars or 0, seconds / 60], np.float64)


def amount(unit: str, size: float) -> str:
    """Write an amount of one of ``UNITS``, such as ``2,000 calls``."""
    return f"{size:,.0f} {unit}" if unit in ("calls", "tokens") else f"{size:,.4g} {unit}"


def _estimate_decision_use(expected: ExpectedUse, used: Use, calls: float) -> Use:
    """Estimate what one decision uses, from the total that so many calls have used.

    It is never less than was expected, because feedback has longer to grow in the test than in the search.
    """
    mean_call = used / max(calls, _FEWEST_CALLS_FOR_A_MEAN)
    return np.maximum(expected.calls * mean_call, (*expected, 0))


@dataclass
class Tally:
    """A running total of calls.

    Attributes:
        use: What they have used.
        priced: Whether every one had a known price.
    """

    use: Use = field(default_factory=lambda: np.zeros(len(UNITS)))
    priced: bool = True

    def add(self, reply: Reply) -> None:
        """Add the call that gave this reply."""
        tokens = reply.completion.input_tokens + reply.completion.output_tokens
        self.use = self.use + measure_call(tokens, reply.dollars, reply.waited_seconds)
        self.priced &= reply.dollars is not None

    @property
    def spend(self) -> Spend:
        """The total, as ledgers store it."""
        calls, tokens, dollars, minutes = self.use.tolist()
        return Spend(
            calls=int(calls), tokens=int(tokens), dollars=dollars if self.priced else None, minutes=minutes
        )


class Meter:
    """Counts a run's calls, and refuses one that would pass a cap or leave too little for the final test.

    Args:
        budget: Its calls, tokens, dollars and minutes are the caps.
        journal: Where each call that is counted is recorded.

    Attributes:
        caps: The cap on each of ``UNITS``, or infinity.
        reserved_decisions: How many decisions of the dearest harness so far must stay affordable, until
            :meth:`release`.
        counted: The calls that have been counted, by key.
    """

    def __init__(self, budget: Budget, journal: Journal) -> None:
        given_caps = budget.model_dump(include=set(UNITS), exclude_none=True)
        self._default_caps = {} if given_caps.keys() - {"minutes"} else DEFAULT_CAPS
        caps = self._default_caps | given_caps
        self.caps: Use = np.array([caps.get(unit, math.inf) for unit in UNITS], np.float64)
        self.reserved_decisions = 0
        self.counted: dict[str, Call] = {}
        self._journal = journal
        self._total = Tally()
        self._replies_by_model: Counter[str] = Counter()
        self._reply_tokens_by_model: Counter[str] = Counter()
        self._tally_by_harness: dict[str, Tally] = {}
        self._decision_use_by_harness: dict[str, Use] = {}

    @property
    def spend(self) -> Spend:
        """The total of the calls that have been counted."""
        return self._total.spend

    def count(self, call: Call) -> None:
        """Count a call, and record it in the journal."""
        self._journal.add(call)
        self.counted[call.key] = call
        self._total.add(call.reply)
        self._replies_by_model[call.model] += 1
        self._reply_tokens_by_model[call.model] += call.reply.completion.output_tokens
        if call.harness:
            tally = self._tally_by_harness.setdefault(call.harness, Tally())
            tally.add(call.reply)
            decision_use = _estimate_decision_use(call.decision, tally.use, tally.use[_CALLS])
            self._decision_use_by_harness[call.harness] = decision_use

    def mean_reply_tokens(self, model: str) -> int:
        """Give the mean length of a model's replies so far, or 0 before its first."""
        return self._reply_tokens_by_model[model] // max(self._replies_by_model[model], 1)

    def fits(self, use: Use) -> bool:
        """Tell whether this much more may be used."""
        return not self._find_exceeded_caps(use).any()

    def fits_ahead(self, use: Use, harness: str | None, expected: ExpectedUse) -> bool:
        """Tell whether some calls would fit even after they had raised what is reserved for the test.

        Args:
            use: The most that the calls can use.
            harness: The hash of the agent's harness, or ``None`` for the Factory, whose calls raise nothing.
            expected: What one decision through that harness is expected to use.
        """
        if harness is None:
            return self.fits(use)
        used = self._tally_by_harness.get(harness, Tally()).use
        decision_use = _estimate_decision_use(expected, used + use, used[_CALLS])
        decision_use[_CALLS] = expected.calls  # a decision's number of calls is known exactly
        return not self._find_exceeded_caps(use, decision_use).any()

    def admit(self, use: Use) -> None:
        """Raise ``BudgetExhaustedError`` unless this much more may be used."""
        exceeded = np.flatnonzero(self._find_exceeded_caps(use))
        if not len(exceeded):
            return
        number = exceeded[0]
        is_spent = self._total.use[number] + use[number] > self.caps[number]
        state = "was spent" if is_spent else "had room left only for the test"
        raise BudgetExhaustedError(f"{self.describe(number)} {state} (--max-{UNITS[number]} sets it)")

    def describe(self, number: int | np.integer) -> str:
        """Name the cap on ``UNITS[number]``, as in ``the default budget of 10 dollars``."""
        unit = UNITS[number]
        budget = "default budget" if unit in self._default_caps else "budget"
        return f"the {budget} of {amount(unit, self.caps[number])}"

    def describe_left(self) -> str:
        """Say what is left of each cap that could end the run, as in ``1,990 calls, 9.5 dollars``."""
        left = np.maximum(self.caps - self._total.use, 0)
        units = [unit for unit in UNITS if unit != "dollars" or self._total.priced]
        return ", ".join(
            amount(unit, size)
            for unit, size in zip(UNITS, left, strict=True)
            if unit in units and math.isfinite(size)
        )

    def room_for(self, use: Use) -> float:
        """Work out how many times this much can still be used.

        If no cap limits it, as with a cap in dollars on a free model, the default cap on calls does.
        """
        left = np.maximum(self.caps - self._total.use, 0)
        is_used = use > 0
        times = (left[is_used] / use[is_used]).min()
        return float(times if math.isfinite(times) else DEFAULT_CAPS["calls"] / use[_CALLS])

    def restore(self, spend: Spend) -> None:
        """Count again the calls that a resumed campaign had made by its last record, which gives ``spend``."""
        if len(self._journal.calls) < spend.calls:
            raise StorageError(
                f"the ledger counts {spend.calls} calls, but llm/calls.jsonl holds {len(self._journal.calls)}"
            )
        self._count_from_journal(spend.calls)

    def release(self) -> None:
        """End the search, and free what was reserved for the test.

        A generation that the search left unfinished is in no record, but was paid for, so its calls are counted.
        """
        self.reserved_decisions = 0
        self._count_from_journal(len(self._journal.calls))

    def _count_from_journal(self, calls: int) -> None:
        for call in list(self._journal.calls.values())[:calls]:
            if call.key not in self.counted:
                self.count(call)

    def _find_exceeded_caps(self, use: Use, *other_decision_uses: Use) -> NDArray[np.bool_]:
        """Tell for each cap whether this much more, with the reserve for the test, would pass it."""
        decision_uses = [np.zeros(len(UNITS)), *self._decision_use_by_harness.values(), *other_decision_uses]
        reserve = self.reserved_decisions * np.max(decision_uses, axis=0)
        exceeded: NDArray[np.bool_] = self._total.use + use + reserve > self.caps
        return exceeded
