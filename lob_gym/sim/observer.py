"""Writing a view's observations from agent states."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from lob_gym.errors import SettingError
from lob_gym.features.built_in import ADVICE
from lob_gym.features.feature import Feature
from lob_gym.sim.columns import Columns
from lob_gym.sim.kernels import observing
from lob_gym.sim.kernels.layout import AGENT_STATE, HISTORY_RING, SELECTION
from lob_gym.sim.market import Records
from lob_gym.sim.simulator import Numbers, Simulator
from lob_gym.sim.units import record
from lob_gym.sim.view import View
from lob_gym.tasks import slots


class StateFeatureModel(Protocol):
    """The model behind a fitted feature that depends on an agent's state, such as ``ADVICE``."""

    @property
    def reads(self) -> View:
        """The view whose observations are its inputs."""

    def __call__(
        self, rows: NDArray[np.float32], states: Records, simulator: Simulator
    ) -> NDArray[np.floating]:
        """Give the feature's slots, from the observations that it reads and the agent states behind them."""


class _ModelledFeature(NamedTuple):
    """A feature that a model computes in Python, after the kernel has written the rest of the row."""

    model: StateFeatureModel
    inputs: "Observer"
    columns: list[int]


class Observer:
    """Writes a view's observations from a simulator's tapes, or from its placebo's.

    Args:
        simulator: The market and the task.
        view: What is shown.
        names: The slots of a row. ``Features.slots`` gives fixed spaces; the default is those shown alone.
    """

    def __init__(self, simulator: Simulator, view: View, names: Sequence[str] | None = None) -> None:
        self.simulator = simulator
        self.view = view.on(simulator.task)
        for feature in self.view.used_features:
            feature.require(simulator.observed.market.tapes)
        self.names = self._checked_names(names)
        self._column_of = {name: number for number, name in enumerate(self.names)}
        self.selection = select_slots(self.view, self.names, simulator.observed.tape_records)
        """Tells the kernel which slots of the book, the events and the feedback to write, and where."""
        self.columns = self._find_feature_columns()
        """Tells the kernel where to read each feature that follows from the tape alone."""
        self._modelled = [
            self._model(feature) for feature in self.view.shown_features if not feature.by_event
        ]

    def __reduce__(self) -> tuple[type["Observer"], tuple[object, ...]]:
        return Observer, (self.simulator, self.view, self.names)

    def _checked_names(self, asked: Sequence[str] | None) -> tuple[str, ...]:
        view = self.view
        if asked is None:
            return view.shown
        names = view.placed(view.kind.with_own_slots(tuple(asked)))
        present = set(names)
        for name in view.shown:
            if name not in present:
                raise SettingError(f"there is no slot {name}: register features before building a wrapper")
        if names != view.shown and names[: len(slots.FIXED_NAMES)] != slots.FIXED_NAMES:
            raise SettingError("an observer's slots must be the view's own, or start as Features.slots does")
        return names

    def _find_feature_columns(self) -> Columns:
        read = slots_by_event(self.view)
        observed = self.simulator.observed
        columns = Columns(observed.market, observed.task, self.view, read)
        columns.records["slot"] = [self._column_of[feature.slots[number].name] for feature, number in read]
        return columns

    def _model(self, feature: Feature) -> _ModelledFeature:
        model: StateFeatureModel = self.view.model_of(feature)
        columns = [self._column_of[name] for name in modelled_slots(self.view, feature)]
        return _ModelledFeature(model, Observer(self.simulator, model.reads), columns)

    @property
    def ready(self) -> bool:
        """Whether a kernel alone can write its rows, on any tape."""
        return not (self.columns.unbound or self._modelled)

    def prepare(self, states: Records) -> None:
        """Compute the features of the tapes that these agent states are on. Call it before sharing among threads."""
        if self.columns.unbound and states.dtype == AGENT_STATE:
            self.columns.bind(np.unique(states["tape"]).tolist())
        for feature in self._modelled:
            feature.inputs.prepare(states)

    def observe(self, states: Records) -> NDArray[np.float32]:
        """Give a row for each of these agent states, with no feedback. A :class:`Rollout` gives that too."""
        rows = np.empty((len(states), len(self.names)), np.float32)
        self.prepare(states)
        histories = np.zeros(len(states) if self.view.history else 0, HISTORY_RING)
        self.write(check_states(states, len(rows)), histories, np.arange(len(states)), rows)
        return rows

    def write(self, states: Records, histories: Records, lanes: Numbers, rows: NDArray[np.float32]) -> None:
        """Write the rows of these lanes, from prepared and checked states. Nothing checks the arrays' lengths."""
        configs = self.simulator.configs
        stranger = observing.observe(
            configs, self.selection, self.columns.records, states, histories, lanes, rows
        )
        if stranger >= 0:
            market = self.simulator.market
            raise SettingError(
                f"state {stranger} is not of an episode in the {market.split!r} split of {market.label}"
            )
        for model, inputs, columns in self._modelled:
            begun = lanes[states["sign"][lanes] != 0]
            rows[np.ix_(begun, columns)] = model(inputs.observe(states[begun]), states[begun], self.simulator)


def select_slots(view: View, names: Sequence[str], tapes: Records) -> Records:
    """Make the ``SELECTION`` record of a view, for rows of these slots and a market of these ``TAPE`` records."""
    column_of = {name: number for number, name in enumerate(names)}
    past_slots = view.past_slots if view.history else ()
    return record(
        SELECTION,
        tapes=tapes.ctypes.data,
        levels=view.levels,
        events=view.events,
        events_at=column_of.get("event_age_1", 0),
        history=view.history,
        history_stride=column_of.get("past_action_2", 0) - column_of.get("past_action_1", 0),
        history_at=[column_of[f"{slot.name}_1"] if slot in past_slots else -1 for slot in slots.PAST],
        kind_slots=len(view.kind.slots),
    )


def slots_by_event(view: View) -> list[tuple[Feature, int]]:
    """List the shown slots that follow from the tape alone, each as its feature and its number there."""
    features = [feature for feature in view.shown_features if feature.by_event]
    return [(feature, number) for feature in features for number in range(len(feature.slots))]


def modelled_slots(view: View, feature: Feature) -> list[str]:
    """Name the slots that the model of a feature of the agent's state gives."""
    names = [slot.name for slot in feature.slots]
    if feature.name == ADVICE:
        names += view.kind.advice_slots
    return names


def check_states(states: Records, count: int) -> Records:
    """Give a user's agent states as a kernel may take them, if there are ``count`` of them."""
    if states.dtype != AGENT_STATE or states.shape != (count,):
        raise SettingError(
            f"expected the agent states of {count} lanes, as a batch's agent_states holds them"
        )
    return np.require(states, requirements=["C", "W", "A"])
