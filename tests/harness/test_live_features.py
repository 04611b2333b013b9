"""Features that are fed one event at a time, against the columns of a whole tape."""

import dataclasses
import pickle

import numpy as np
import pytest

import lob_gym
from lob_gym import DataError, Market, SettingError, Simulator, Synthetic, Tape, Task, View
from lob_gym.data.layout import NS, SIZE, WIDE_EVENT
from lob_gym.features.expressions import BOOK_VALUES, SCALES, STREAMS, Term
from lob_gym.features.live import LiveFeatures
from lob_gym.features.states import Series, SeriesState, Signal, Units, series_column
from lob_gym.sim import BUILT_IN, Observer

TAPE = Synthetic(seed=3, seconds=150, carrier="cancels").generate()
SIGNALS = [feature for feature in BUILT_IN.menu.values() if isinstance(feature.compute, Signal)]
EXPRESSIONS = (
    "SAME.GAP",
    "OPPOSITE.DEPTH",
    "CHANGE(SAME.SIZE, 0.1s)",
    "CHANGE(OPPOSITE.SIZE, 60s)",
    "CHANGE(OPPOSITE.GAP, 2.5s)",
    "DIFFERENCE(DECAY(SAME.MOVE, 0.5s), DECAY(OPPOSITE.MOVE, 12s))",
    "DIFFERENCE(CHANGE(SAME.DEPTH, 12s), DECAY(SAME.NET_ADDS, 12s))",
    "RATIO(DECAY(OPPOSITE.TRADED, 2.5s), SAME.SIZE)",
)


def awkward_tape():
    """It has sizes beyond 31 bits, many events at one time stamp, and books with an empty side, the first included."""
    messages = TAPE.messages()
    book = TAPE.book.astype(np.int64)
    book[..., SIZE] *= 2**26 + 1
    is_one_sided = np.random.default_rng(0).random(len(TAPE)) < 0.05
    is_one_sided[:3] = True
    book[is_one_sided, 0] = 0
    messages = messages._replace(
        time=messages.time // (NS // 4) * (NS // 4), size=messages.size.astype(np.int64) * (2**26 + 1)
    )
    tape = Tape.build(dataclasses.replace(TAPE.info, lot=0), messages, book)
    assert tape.events.dtype == WIDE_EVENT
    return tape


@pytest.fixture(scope="module", params=["plain", "awkward"])
def tape(request):
    return TAPE if request.param == "plain" else awkward_tape()


def feed(live, tape, numbers):
    for i in numbers:
        live.update(tape.events[i], tape.book[i])


@pytest.mark.parametrize("lookback", [1, 25, 10**6])
def test_every_built_in_feature_equals_its_column_after_each_event(tape, lookback):
    assert {feature.name for feature in SIGNALS} == {*BUILT_IN, "VOLUME"}
    live = LiveFeatures(SIGNALS, Units.of(tape), lookback)
    rows = []
    for event, book in zip(tape.events, tape.book, strict=True):
        live.update(event, book)
        rows.append(live.slot_values(event["time"], 1, 100))
    columns = np.hstack([feature.column(tape, lookback) for feature in SIGNALS])
    assert np.array(rows).tobytes() == columns.tobytes()


@pytest.mark.parametrize("source", [*STREAMS, *BOOK_VALUES])
def test_every_series_equals_its_column_after_each_event(tape, source):
    for seconds in SCALES:
        term = Term("SAME", source, seconds)
        state = SeriesState(Series.of(term), Units.of(tape))
        rows = [state.advance(tape.events[i : i + 1], tape.book[i : i + 1]) for i in range(len(tape))]
        assert np.vstack(rows).tobytes() == series_column(tape, term).tobytes()


def test_between_events_both_sides_read_what_an_observation_shows(tape):
    names = (*(feature.name for feature in SIGNALS), *(f"SCALES({name})" for name in STREAMS), *EXPRESSIONS)
    view = View(1, 25, features=names)
    simulator = Simulator(Market(tape, "all"), Task(size=300, horizon=1.0))
    positions = np.sort(np.random.default_rng(1).integers(simulator.positions, size=100))
    episodes = simulator.episodes_at(np.append(0, positions)).repeat(2)
    episodes["sign"][1::2] = -1
    observer = Observer(simulator, view)
    observations = observer.observe(simulator.begin(episodes).agent_states)

    live = LiveFeatures(view.shown_features, Units.of(tape), view.lookback)
    columns = [observer.names.index(name) for name in live.slots]
    fed = 0
    for episode, observation in zip(episodes, observations, strict=True):
        due = tape.count_until(int(episode["start_ns"]))
        feed(live, tape, range(fed, due))
        fed = due
        values = live.slot_values(episode["start_ns"], episode["sign"], 300)
        np.testing.assert_array_equal(values, observation[columns])


def test_a_guard_reads_an_expression_in_its_own_unit():
    live = LiveFeatures(BUILT_IN.named(["OPPOSITE.SIZE"]), Units.of(TAPE))
    feed(live, TAPE, range(100))
    now_ns = TAPE.events[99]["time"]
    orders = TAPE.book[99, 1, 0, SIZE] / 50
    assert live.guard_values(now_ns, 1, 50) == pytest.approx([orders])
    assert live.slot_values(now_ns, 1, 50) == pytest.approx([np.arcsinh(orders)])


def test_a_copy_goes_on_by_itself():
    live = LiveFeatures([*SIGNALS, *BUILT_IN.named(EXPRESSIONS)], Units.of(TAPE))
    half = len(TAPE) // 2
    end_ns = TAPE.events[-1]["time"]
    feed(live, TAPE, range(half))
    copy = live.copy()
    halfway = live.slot_values(end_ns, -1, 100)
    feed(live, TAPE, range(half, len(TAPE)))
    np.testing.assert_array_equal(copy.slot_values(end_ns, -1, 100), halfway)
    feed(copy, TAPE, range(half, len(TAPE)))
    np.testing.assert_array_equal(copy.slot_values(end_ns, -1, 100), live.slot_values(end_ns, -1, 100))


def test_memory_does_not_grow_with_the_events():
    live = LiveFeatures([*SIGNALS, *BUILT_IN.named(EXPRESSIONS)], Units.of(TAPE))
    events = TAPE.events.copy()
    empty_size = len(pickle.dumps(live))
    sizes = []
    for _ in range(6):
        for event, book in zip(events, TAPE.book, strict=True):
            live.update(event, book)
        events["time"] += 200 * NS
        sizes.append(len(pickle.dumps(live)) - empty_size)
    assert max(sizes) < 1.2 * sizes[0]


@pytest.mark.usefixtures("own_features")
@pytest.mark.parametrize(("name", "cause"), [("MINE", "a whole tape"), ("MID_FORECAST", "a fitted model")])
def test_a_feature_that_is_no_update_is_refused_with_the_cause(name, cause):
    lob_gym.feature("MINE", "a test")(lambda tape, lookback: np.zeros(len(tape)))
    with pytest.raises(SettingError, match=f"{name} cannot be updated .* {cause}"):
        LiveFeatures(lob_gym.registered_features().named([name]), Units.of(TAPE))


def test_bad_input_is_refused_and_changes_nothing():
    live = LiveFeatures(SIGNALS, Units.of(TAPE))
    with pytest.raises(SettingError, match="before the first event"):
        live.slot_values(0, 1, 100)
    feed(live, TAPE, range(100))
    now_ns = TAPE.events[99]["time"]
    before = live.slot_values(now_ns, 1, 100)
    event = TAPE.events[100]
    book = TAPE.book[100]
    for arguments, message in [
        ((TAPE.events[0], book), "backwards"),
        ((event.item(), book), "one record"),
        ((event, book[:, :0]), "a book must"),
        ((event, book[:1]), "a book must"),
        ((event, book.astype(float)), "a book must"),
    ]:
        with pytest.raises(DataError, match=message):
            live.update(*arguments)
    for arguments in [(now_ns - 1, 1, 100), (now_ns, 0, 100), (now_ns, 1, 0)]:
        with pytest.raises(SettingError):
            live.slot_values(*arguments)
    np.testing.assert_array_equal(live.slot_values(now_ns, 1, 100), before)
