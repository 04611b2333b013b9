"""Expressions against their definitions, computed the slow way; and the text of expressions and guards."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

from harness_factory import Harness, HarnessError, HarnessWrapper, Mutation, legal_mutations
from lob_gym import Market, Simulator, Synthetic, Task, View
from lob_gym.features.expressions import BOOK_VALUES, SCALES, STREAMS
from lob_gym.sim import BUILT_IN, Observer
from tests.harness.rewriting import scrambled

TAPE = Synthetic(seconds=400).generate()
SIZE = 200
TIMES = np.arange(34_270.3, 34_550, 37)


def increments(stream, half):
    events = TAPE.events
    touch = TAPE.book[:, half, 0].astype(float)
    sign = 1 - 2 * half
    ours = events["side"] == sign
    kinds = events["kind"]
    sizes = events["size"] / SIZE
    quoted = np.append(False, (events["quoted"][1:] == 1) & (events["quoted"][:-1] == 1))
    price = events["ask" if half else "bid"].astype(float)
    gained = sign * np.diff(touch[:, 0], prepend=0)
    trade = np.isin(kinds, (4, 5))
    again = (
        np.roll(trade, 1)
        & (np.diff(events["time"], prepend=0) == 0)
        & (np.diff(events["side"], prepend=0) == 0)
    )
    return {
        "MOVE": sign * np.diff(price, prepend=0) / 100 * (np.append(0, price[:-1]) > 0),
        "ORDER_FLOW": (touch[:, 1] * (gained >= 0) - np.roll(touch[:, 1], 1) * (gained <= 0)) * quoted / SIZE,
        "TRADED": sizes * ours * (kinds == 4),
        "HIDDEN": sizes * ours * (kinds == 5),
        "TRADES": 1.0 * (ours & trade & ~again),
        "NET_ADDS": sizes * ours * ((kinds == 1) * 1 - np.isin(kinds, (2, 3))),
    }[stream]


def decayed(stream, half, seconds, time):
    ages = time - TAPE.events["time"] / 1e9
    return (increments(stream, half) * np.exp(-np.maximum(ages, 0) / seconds))[ages >= 0].sum()


def book_value(name, half, time):
    levels = TAPE.book[TAPE.count_until(round(time * 1e9)) - 1, half]
    return {
        "SIZE": levels[0, 1] / SIZE,
        "DEPTH": levels[:5, 1].sum() / SIZE,
        "GAP": abs(levels[1, 0] - levels[0, 0]) / 100,
    }[name]


def values(features, side, tape=TAPE):
    simulator = Simulator(Market(tape, "all"), Task(size=SIZE))
    states = simulator.begin(simulator.episodes(TIMES, side)).agent_states
    return np.sinh(Observer(simulator, View(1, features=features)).observe(states)[:, 10:].astype(float))


@pytest.mark.parametrize("stream", STREAMS)
@pytest.mark.parametrize(("side", "halves"), [("buy", (0, 1)), ("sell", (1, 0))])
def test_a_bank_is_its_stream_decayed_to_the_moment_of_decision(stream, side, halves):
    expected = [
        [decayed(stream, half, seconds, time) for half in halves for seconds in SCALES] for time in TIMES
    ]
    assert np.any(expected)
    np.testing.assert_allclose(values((f"SCALES({stream})",), side), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", BOOK_VALUES)
@pytest.mark.parametrize(("side", "ours"), [("buy", 0), ("sell", 1)])
def test_book_values_changes_differences_and_ratios(name, side, ours):
    def expected(time):
        same = book_value(name, ours, time)
        other = book_value(name, 1 - ours, time)
        traded = decayed("TRADED", 1 - ours, 12, time)
        return same, other - book_value(name, 1 - ours, time - 2.5), same - other, traded / (1 + same)

    texts = (
        "SAME.{0}",
        "CHANGE(OPPOSITE.{0}, 2.5s)",
        "DIFFERENCE(SAME.{0}, OPPOSITE.{0})",
        "RATIO(DECAY(OPPOSITE.TRADED, 12s), SAME.{0})",
    )
    found = values(tuple(text.format(name) for text in texts), side)
    np.testing.assert_allclose(found, [expected(time) for time in TIMES], rtol=1e-3, atol=1e-4)


def test_no_expression_depends_on_the_future():
    features = (*(f"SCALES({stream})" for stream in STREAMS), "CHANGE(SAME.DEPTH, 60s)")
    cut_ns = round(TIMES[-1] * 1e9)
    other = scrambled(TAPE, cut_ns, cut_ns + 60 * 10**9, np.random.default_rng(0))
    np.testing.assert_array_equal(values(features, "buy"), values(features, "buy", other))


def test_a_wrappers_spaces_hold_any_expression_and_the_first_slots_keep_their_places():
    env = HarnessWrapper(gym.make("LOBPlacement-v0", data=TAPE, split="all", size=SIZE))
    space = env.observation_space
    env.set_harness(Harness(features=("SAME.SIZE", "SCALES(MOVE)")))
    row = env.reset(options={"time": TIMES[0], "side": "buy"})[0]
    assert env.observation_space == space and env.slots.index("momentum") == 433
    assert env.context.columns(["same.size"]) == env.slots.index("expression_1")
    assert np.sinh(row[env.slots.index("expression_1")]) == pytest.approx(
        book_value("SIZE", 0, TIMES[0]), rel=1e-4
    )


def with_line(line):
    return Harness().text.replace("AUGMENT   NONE", line)


def test_expressions_and_guards_as_people_type_them():
    typed = "augment decay( opposite.traded , 2500 MS ), scales(move) advice\n"
    typed += "guard when imbalance>.70 and time_left<1\nthen 0 # why"
    harness = Harness.parse(with_line(typed + "\nGUARD WHEN same.size < 1e-1 THEN cancel"))
    assert harness.features == ("SCALES(MOVE)", "ADVICE", "DECAY(OPPOSITE.TRADED, 2.5s)")
    assert harness.guards == (
        "WHEN IMBALANCE > 0.7 AND TIME_LEFT < 1 THEN JOIN",
        "WHEN SAME.SIZE < 0.1 THEN CANCEL",
    )
    assert (
        Harness.parse(harness.text)
        == harness
        != Harness(features=harness.features, guards=harness.guards[::-1])
    )
    for mutation in (
        Mutation("remove_guard", harness.guards[1]),
        Mutation("remove_feature", harness.features[2]),
    ):
        assert mutation in legal_mutations(harness)
        assert (
            Mutation(mutation.kind.replace("remove", "add"), mutation.value.lower()).apply(
                mutation.apply(harness)
            )
            == harness
        )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("AUGMENT DECAY(SAME.SIZE, 2.5s)", "line 2, column 9: 'SIZE' is not what DECAY takes"),
        ("AUGMENT DECAY(SAME.TRADED, 3s)", "legal: 0.1s, 0.5s"),
        ("AUGMENT SAME.TRADED", "needs a time"),
        ("AUGMENT BID.SIZE", "SAME, OPPOSITE"),
        ("AUGMENT DIFFERENCE(SAME.SIZE, SAME.GAP)", "a RATIO may mix units"),
        ("AUGMENT RATIO(RATIO(SAME.SIZE, SAME.GAP), SAME.GAP)", "is no expression"),
        ("AUGMENT RATIO(RATIO(DECAY(SAME.MOVE, 0.1s), SAME.GAP), SAME.GAP)", "nested"),
        ("AUGMENT SCALES(SIZE)", r"SCALES\(MOVE\)"),
        (
            "AUGMENT " + " ".join(f"CHANGE(SAME.{v}, {s}s)" for v in BOOK_VALUES for s in SCALES),
            "8 expressions",
        ),
        ("GUARD WHEN LUCK > 1 THEN CROSS", "line 2, column 7: a guard cannot read 'LUCK'"),
        ("GUARD WHEN SPREAD = 1 THEN CROSS", "is no condition"),
        ("GUARD WHEN SPREAD > WIDE AND RESTING > 0 THEN MID", "'SPREAD > WIDE' is no condition"),
        ("GUARD WHEN SPREAD > 1 THEN CANCEL HALF", "only a guard's price may be followed"),
        ("GUARD WHEN SPREAD > 1 THEN CROSS\nHALF", "line 3, column 1: found 'HALF'"),
        ("GUARD WHEN SPREAD > 1 THEN CROSS AUGMENT DECAY(SAME.MOVE", "a bracket is not closed"),
        ("GUARD WHEN SPREAD > 1 THEN SELL", "CANCEL"),
        ("GUARD WHEN SPREAD > 1", "WHEN condition THEN action"),
        (
            "GUARD WHEN SPREAD > 1 AND SPREAD < 5 AND RESTING > 0 AND TIME_LEFT < 1 THEN MID",
            "at most 3 conditions",
        ),
        ("".join(f"GUARD WHEN SPREAD > {k} THEN MID\n" for k in range(11)), "at most 10 guards"),
    ],
)
def test_a_bad_expression_or_guard_says_what_is_legal(line, message):
    with pytest.raises(HarnessError, match=message):
        Harness.parse(with_line(line))


def test_guards_may_share_a_line_with_each_other_and_with_the_next_part():
    line = "GUARD WHEN SPREAD > 1 THEN CROSS HALF WHEN same . size < 2 THEN 1 AUGMENT SPREAD"
    harness = Harness.parse(with_line(line))
    assert harness.guards == ("WHEN SPREAD > 1 THEN CROSS HALF", "WHEN SAME.SIZE < 2 THEN BEHIND_1")
    assert harness.features == ("SPREAD",)


def test_importing_the_environments_does_not_wait_for_the_parser():
    subprocess.run(
        [sys.executable, "-c", "import sys, lob_gym; assert 'lark' not in sys.modules"], check=True
    )


def test_a_harness_of_the_first_release_keeps_its_hash():
    assert Harness().hash == "f088dbc5cf84" and len(BUILT_IN) == 8
