"""What a Factory reads: how each harness did, what was missed, and in which market states."""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from harness_factory.factories.feature_screen import FeatureScreen
from harness_factory.factories.lineage import Generation, Limits, Score, Status, incumbent_of
from harness_factory.factories.replays import Replays
from harness_factory.language import SETTINGS, Harness, Mutation, legal_mutations
from harness_factory.language.mutations import KINDS
from lob_gym import Simulator, View
from lob_gym.evaluation import Arena
from lob_gym.sim import Features, Records

FOLDS = 5
BINS = 5


@dataclass(frozen=True)
class StateTable:
    """Each action's regret by fifths of one market state, over stretches (folds) of the training episodes."""

    slot: str
    feature: str
    lookback: int | None
    """``None`` if the feature has no window."""
    regret_sums: NDArray[np.float64]
    """[fold, bin, action]."""
    counts: NDArray[np.int64]
    """[fold, bin]."""

    @property
    def regrets(self) -> NDArray[np.float64]:
        """Mean regret as [bin, action], from the state's lowest fifth to its highest."""
        return np.asarray(self.regret_sums.sum(axis=0) / np.maximum(self.counts.sum(axis=0), 1)[:, None])

    def held_out_regrets(self, actions: Sequence[int], *, seen: bool = True) -> NDArray[np.float64]:
        """In each fold, the regret of the actions that the other folds favour, with the state seen or not."""
        sums = self.regret_sums[:, :, list(actions)]
        if not seen:
            sums = sums.sum(axis=1, keepdims=True)
        others = sums.sum(axis=0) - sums
        # A bin that the other folds never visited falls back on their overall choice.
        choices = (others + 1e-6 * others.sum(axis=1, keepdims=True)).argmin(axis=2)
        chosen = np.take_along_axis(sums, choices[:, :, None], 2)
        return np.asarray(chosen.sum(axis=(1, 2)) / np.maximum(self.counts.sum(axis=1), 1))


def state_tables(
    simulator: Simulator,
    episodes: Records,
    returns: NDArray[np.float64],
    features: Features,
) -> list[StateTable]:
    """A table for every slot and window that the language can show."""
    if len(episodes) < FOLDS:
        return []
    regrets = returns.max(axis=1, keepdims=True) - returns
    folds = np.arange(len(episodes)) * FOLDS // len(episodes)
    tables, starts = [], simulator.begin(episodes).agent_states
    for name in (name for name in features.offered(simulator.market.tapes) if name in features):
        feature = features[name]
        for lookback in map(int, SETTINGS["lookback"].values()) if feature.windowed else [None]:
            view = View(1, lookback or 1, features=(name,), known=features)
            rows = Arena(simulator, view).observe(starts)
            states = dict(zip(view.shown, rows.T, strict=False))
            for slot in feature.slots:
                cells = folds * BINS + bins_of(states[slot.name], BINS)
                sums = np.column_stack([np.bincount(cells, column, FOLDS * BINS) for column in regrets.T])
                counts = np.bincount(cells, minlength=FOLDS * BINS).reshape(FOLDS, BINS)
                by_cell = sums.astype(np.float64).reshape(FOLDS, BINS, -1)
                tables.append(StateTable(slot.name, name, lookback, by_cell, counts))
    return tables


def bins_of(values: NDArray[np.float32], count: int) -> NDArray[np.intp]:
    """Each value's quantile, from 0 to ``count - 1``. Equal values share one."""
    return np.searchsorted(np.quantile(values, np.arange(1, count) / count), values)


@dataclass(frozen=True)
class Experience:
    """It holds nothing from the test split, and names no ticker, date or price."""

    objective: str
    terms: str
    """The task and its fees, in a line."""
    unit: str
    """Of costs and regrets."""
    limits: Limits
    lineage: Sequence[Generation]
    """Every generation so far. The latest score has sample episodes and the regret of each action."""
    uses: Collection[str]
    """The fields of a harness that may change, and matter to the agent."""
    offsets: Collection[str]
    """The offsets that a harness may allow."""
    online: bool
    """If set, each generation plays one new episode: a proposal is wanted every time, on the current harness."""
    features: Features
    seed: int
    read_states: Callable[[], Sequence[StateTable]]
    withheld: Collection[str] = ()
    """The features that need events which the data lacks."""
    read_replays: Callable[[Harness], Replays | None] = lambda harness: None
    scout: FeatureScreen | None = None
    """Tries features and guards cheaply, on the data that agents learn from. ``None`` if there is none to spare."""
    learns_from_all: bool = False
    """Whether the agent learns from the rewards of every action, and so can use many weak signals."""

    @functools.cached_property
    def replays(self) -> Replays | None:
        """Whole episodes of the best so far, and the ranges of operands; ``None`` if ``online``."""
        return self.read_replays(self.harness)

    @functools.cached_property
    def states(self) -> Sequence[StateTable]:
        """Regret by market state, on the training episodes."""
        return self.read_states()

    @functools.cached_property
    def harness(self) -> Harness:
        """The best so far."""
        return self.harness_of(incumbent_of(self.lineage))

    def harness_of(self, generation: Generation) -> Harness:
        return Harness.parse(generation.text or "", self.features)

    @property
    def score(self) -> Score:
        """That of the best so far; if ``online``, of the latest episode."""
        records = self.lineage if self.online else [incumbent_of(self.lineage)]
        return next(record.score for record in reversed(records) if record.score)

    @functools.cached_property
    def tried(self) -> dict[str, Generation]:
        """The first record of each harness, by hash."""
        return {record.harness: record for record in reversed(self.lineage) if record.harness}

    @functools.cached_property
    def parents(self) -> set[str]:
        """The hashes of the harnesses that may be mutated: those scored, whether promoted or not."""
        if self.online:
            return {self.harness.hash}
        return {name for name, record in self.tried.items() if record.score and record.status != Status.VOID}

    def legal(self, parent: Harness | None = None) -> list[Mutation]:
        """The mutations on offer from ``parent``, or from the best so far."""
        return self._offered(parent or self.harness, self.uses)

    def _offered(self, parent: Harness, fields: Collection[str]) -> list[Mutation]:
        return [
            mutation
            for mutation in legal_mutations(parent, fields)
            if mutation.kind != "add_offset" or mutation.value in self.offsets
            if mutation.kind != "add_feature" or mutation.value not in self.withheld
        ]

    def allows(self, mutation: Mutation, parent: Harness) -> bool:
        """Whether a mutation is on offer. Beside those of :meth:`legal`, any expression or guard may be added."""
        child, setting = mutation.apply(parent), KINDS[mutation.kind]
        if not setting.written or setting.field not in self.uses:
            return mutation in self._offered(parent, {setting.field} & set(self.uses))
        if self.online and setting.field == "guards":  # a guard could leave the offsets on offer
            return False
        wanted = {feature.name for feature in child.compile().used_features}
        trades = any(feature.needs == "trades" for feature in child.compile().used_features)
        return not wanted & set(self.withheld) and not (trades and "TRADE_FLOW" in self.withheld)

    def is_new(self, harness: Harness) -> bool:
        """Whether scoring it would teach anything."""
        return self.online or harness.hash not in self.tried

    def untried(self) -> list[Mutation]:
        """The mutations of the best so far that lead somewhere new."""
        return [mutation for mutation in self.legal() if self.is_new(mutation.apply(self.harness))]
