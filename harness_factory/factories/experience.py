"""What a Factory reads: how each harness did, what was missed, and in which market states."""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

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
    """Each action's regret by fifths (bins) of one market state, over stretches (folds) of the training episodes.

    Attributes:
        slot: The name of the slot that holds the state.
        feature: The name of that slot's feature.
        lookback: The feature's window in events, or ``None`` if it has none.
        regret_sums: As [fold, bin, action].
        counts: The number of episodes, as [fold, bin].
    """

    slot: str
    feature: str
    lookback: int | None
    regret_sums: NDArray[np.float64]
    counts: NDArray[np.int64]

    @property
    def regrets(self) -> NDArray[np.float64]:
        """The mean regret as [bin, action], from the state's lowest fifth to its highest."""
        return np.asarray(self.regret_sums.sum(axis=0) / np.maximum(self.counts.sum(axis=0), 1)[:, None])

    def held_out_regrets(self, actions: Sequence[int], *, seen: bool = True) -> NDArray[np.float64]:
        """Score, in each fold, the actions that the other folds favour.

        Args:
            actions: Those that may be chosen.
            seen: Whether one is chosen for each bin of the state, or else one for all.

        Returns:
            Each fold's mean regret.
        """
        sums = self.regret_sums[:, :, list(actions)]
        if not seen:
            sums = sums.sum(axis=1, keepdims=True)
        other_folds = sums.sum(axis=0) - sums
        # A bin that the other folds never visited falls back on their overall choice.
        choices = (other_folds + 1e-6 * other_folds.sum(axis=1, keepdims=True)).argmin(axis=2)
        chosen_sums = np.take_along_axis(sums, choices[:, :, None], 2)
        return np.asarray(chosen_sums.sum(axis=(1, 2)) / np.maximum(self.counts.sum(axis=1), 1))


def state_tables(
    simulator: Simulator,
    episodes: Records,
    returns: NDArray[np.float64],
    features: Features,
) -> list[StateTable]:
    """Tabulate regret by every slot and window that the language can show.

    Args:
        simulator: The market and the task.
        episodes: In time order. Each one's state is read at its first decision.
        returns: What each action earns when played throughout, as [episode, action].
        features: The set of features to tabulate, as far as the data supports them.

    Returns:
        The tables, or none if there are fewer episodes than folds.
    """
    if len(episodes) < FOLDS:
        return []
    regrets = returns.max(axis=1, keepdims=True) - returns
    first_states = simulator.begin(episodes).agent_states
    tables = []
    for name in features.offered(simulator.market.tapes):
        if name not in features:
            continue
        feature = features[name]
        lookbacks: list[int | None] = [None]
        if feature.windowed:
            lookbacks = [int(events) for events in SETTINGS["lookback"].values()]
        for lookback in lookbacks:
            view = View(1, lookback or 1, features=(name,), known=features)
            rows = Arena(simulator, view).observe(first_states)
            columns = dict(zip(view.shown, rows.T, strict=False))
            for slot in feature.slots:
                regret_sums, counts = _sum_by_fold_and_bin(regrets, columns[slot.name])
                tables.append(StateTable(slot.name, name, lookback, regret_sums, counts))
    return tables


def _sum_by_fold_and_bin(
    regrets: NDArray[np.float64], values: NDArray[np.float32]
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Give a table's ``regret_sums`` and ``counts``, from each episode's regrets and its value of the state."""
    folds = np.arange(len(values)) * FOLDS // len(values)
    cells = folds * BINS + bins_of(values, BINS)
    sums = np.column_stack([np.bincount(cells, column, FOLDS * BINS) for column in regrets.T])
    counts = np.bincount(cells, minlength=FOLDS * BINS)
    return sums.astype(np.float64).reshape(FOLDS, BINS, -1), counts.reshape(FOLDS, BINS)


def bins_of(values: NDArray[np.float32], count: int) -> NDArray[np.intp]:
    """Give each value's quantile, from 0 to ``count - 1``. Equal values share one."""
    return np.searchsorted(np.quantile(values, np.arange(1, count) / count), values)


@dataclass(frozen=True)
class Experience:
    """All that a campaign has found so far, which it gives to its Factory before each generation.

    It holds nothing from the test split, and names no ticker, date or price.

    Attributes:
        objective: The brief's, in words.
        terms: The task and its fees, in a line.
        unit: That of costs and regrets.
        limits: The bounds on risk that a harness must keep to be promoted.
        lineage: Every generation so far. The latest score has sample episodes and the regret of each action.
        uses: The fields of a harness that may change, and that matter to the agent.
        offsets: The offsets that a harness may allow.
        online: Whether each generation plays one new episode. A proposal is then wanted every time, on the current
            harness.
        features: The set in which a harness's features are looked up.
        seed: The brief's, for any draw that the Factory makes.
        read_states: Computes :attr:`states`, when that is first read.
        withheld: The names of the features that need events which the data lacks.
        read_replays: Makes the replays of a harness, when :attr:`replays` is first read.
        frozen: The fields of a harness that the brief does not let change.
        learns_from_all: Whether the agent learns from the rewards of every action, and so can use many weak signals.

    Example:
        A Factory that allows the action with the least regret, if the best harness so far lacks it:

        >>> from harness_factory.language import OFFSETS
        >>> def allow_the_best_action(experience):
        ...     actions = experience.score.actions
        ...     best = min(actions, key=lambda name: actions[name].regret)
        ...     for mutation in experience.untried():
        ...         if mutation.kind == "add_offset" and OFFSETS[mutation.value].name == best:
        ...             return mutation
        ...     return None
    """

    objective: str
    terms: str
    unit: str
    limits: Limits
    lineage: Sequence[Generation]
    uses: Collection[str]
    offsets: Collection[str]
    online: bool
    features: Features
    seed: int
    read_states: Callable[[], Sequence[StateTable]]
    withheld: Collection[str] = ()
    read_replays: Callable[[Harness], Replays | None] = lambda harness: None
    frozen: Collection[str] = ()
    learns_from_all: bool = False

    @functools.cached_property
    def harness(self) -> Harness:
        """The best harness so far."""
        return self.harness_of(incumbent_of(self.lineage))

    @property
    def score(self) -> Score:
        """The score of the best harness so far or, if ``online``, that of the latest episode."""
        records = self.lineage if self.online else [incumbent_of(self.lineage)]
        return next(record.score for record in reversed(records) if record.score)

    @functools.cached_property
    def states(self) -> Sequence[StateTable]:
        """Each action's regret by market state, on the training episodes: a table for each slot and window."""
        return self.read_states()

    @functools.cached_property
    def replays(self) -> Replays | None:
        """Whole episodes of the best harness so far, and the ranges of operands. It is ``None`` if ``online``."""
        return self.read_replays(self.harness)

    @functools.cached_property
    def tried(self) -> dict[str, Generation]:
        """The first record of each harness, by the harness's hash."""
        return {record.harness: record for record in reversed(self.lineage) if record.harness}

    @functools.cached_property
    def parents(self) -> set[str]:
        """The hashes of the harnesses that may be mutated: those scored, whether promoted or not."""
        if self.online:
            return {self.harness.hash}
        return {key for key, record in self.tried.items() if record.score and record.status != Status.VOID}

    def harness_of(self, generation: Generation) -> Harness:
        """Read a generation's harness.

        Args:
            generation: A record of ``lineage`` whose proposal was valid.

        Returns:
            The harness that its mutation led to.
        """
        return Harness.parse(generation.text or "", self.features)

    def legal(self, parent: Harness | None = None) -> list[Mutation]:
        """List the mutations that are on offer. Beside these, any expression or guard may be added.

        Args:
            parent: The harness to mutate; by default the best so far.

        Returns:
            Each listed mutation of the fields that may change, but for offsets and features that are not on offer.
        """
        return self._list_offered(parent or self.harness, self.uses)

    def untried(self) -> list[Mutation]:
        """List the mutations of the best harness so far that lead somewhere new.

        Returns:
            Those of :meth:`legal` whose result :meth:`is_new`.
        """
        return [mutation for mutation in self.legal() if self.is_new(mutation.apply(self.harness))]

    def allows(self, mutation: Mutation, parent: Harness) -> bool:
        """Tell whether the campaign would take a mutation.

        Args:
            mutation: Any mutation, listed or not.
            parent: The harness that it would change.

        Returns:
            Whether it is one of :meth:`legal`, or adds an expression or a guard that the data supports.

        Raises:
            HarnessError: If it cannot be applied to that harness.
        """
        child = mutation.apply(parent)
        mutation_kind = KINDS[mutation.kind]
        field = mutation_kind.field
        if not mutation_kind.written or field not in self.uses:
            return mutation in self._list_offered(parent, {field} & set(self.uses))
        if self.online and field == "guards":  # a guard could leave the offsets on offer
            return False
        return not self.unsupported(child)

    def unsupported(self, harness: Harness) -> list[str]:
        """List what a harness reads that the data cannot give.

        Args:
            harness: Any harness.

        Returns:
            The names of those features and expressions.
        """
        lacks_trades = "TRADE_FLOW" in self.withheld
        return [
            feature.name
            for feature in harness.compile().used_features
            if feature.name in self.withheld or (lacks_trades and feature.needs == "trades")
        ]

    def is_new(self, harness: Harness) -> bool:
        """Tell whether scoring a harness would teach anything.

        Args:
            harness: Any harness.

        Returns:
            Whether it has not been tried. If ``online``, it is always true, as each episode is new.
        """
        return self.online or harness.hash not in self.tried

    def _list_offered(self, parent: Harness, fields: Collection[str]) -> list[Mutation]:
        return [mutation for mutation in legal_mutations(parent, fields) if self._is_offered(mutation)]

    def _is_offered(self, mutation: Mutation) -> bool:
        if mutation.kind == "add_offset":
            return mutation.value in self.offsets
        if mutation.kind == "add_feature":
            return mutation.value not in self.withheld
        return True
