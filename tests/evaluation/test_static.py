"""Choosing the best static policy."""

import dataclasses
import itertools

import pytest

from baselines.spans import overlap, reaches, spans_of
from lob_gym import Action, Dataset, Market, Simulator, Synthetic, Tape, Task, View
from lob_gym.data import Messages
from lob_gym.evaluation import best_static, spread_episodes, static
from lob_gym.evaluation.pegs import KEEP_THE_LEAD, PEGS, REPEGGED, UNPEGGED
from lob_gym.evaluation.static import StaticPolicy

FREE = Task(maker_fee=0, taker_fee=0)


def test_each_ticker_has_its_own_best_constant():
    sources = [Synthetic(seconds=3000, rate=rate, ticker=f"SYNTH{k}") for k, rate in enumerate([0.3, 20])]
    alone = [best_static(Simulator(Market(source), FREE)) for source in sources]
    both = Simulator(Market(sources), FREE)
    episodes = spread_episodes(both, 10)
    assert alone[0] != alone[1]
    assert StaticPolicy.chosen_on(both, pegs=[UNPEGGED]).run(both, episodes).actions[:, 0].tolist() == [
        alone[tape] for tape in episodes["tape"]
    ]


def test_training_on_later_times_is_noticed_whatever_the_ticker():
    tape = Synthetic(seconds=600).generate()

    def market(ticker, date, split):
        info = dataclasses.replace(tape.info, venue="NASDAQ", ticker=ticker, date=date)
        return Market(Dataset(dataclasses.replace(tape, info=info)), split)

    test = market("A", "2020-05-01", "test")
    cases = [
        ("A", "2020-06-01", "train"),
        ("B", "2020-05-01", "all"),
        ("B", "2020-05-01", "validation"),
        ("A", "2020-04-01", "all"),
    ]
    assert [reaches(spans_of(market(*case)), test) for case in cases] == [True, True, False, False]


def test_a_day_that_is_kept_as_two_files_overlaps_in_either():
    tape = Synthetic(seconds=600).generate()
    info = dataclasses.replace(tape.info, ticker="ABC", venue="NASDAQ")
    messages = tape.messages()
    halves = [slice(len(tape) // 2), slice(len(tape) // 2, None)]
    parts = [
        Tape.build(info, Messages._make(column[half] for column in messages), tape.book[half])
        for half in halves
    ]
    assert all(overlap(spans_of(Market(part, "all")), Market(parts, "all")) for part in parts)
    assert not overlap(spans_of(Market(parts[0], "all")), Market(parts[1], "all"))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("pegs", [[UNPEGGED], [UNPEGGED, REPEGGED], PEGS], ids=len)
def test_screening_on_a_sample_picks_what_playing_every_episode_would(seed, pegs, monkeypatch):
    monkeypatch.setattr(static, "_STARTS", 2_000)
    task = {"decisions": 1 + seed, "maker_fee": 0.004 * seed, "taker_fee": 0.001}
    simulator = Simulator(Market(Synthetic(seed % 2, seconds=3000), "all"), Task(**task))
    episodes = spread_episodes(simulator, 2_000)
    candidates = static.constants_under(pegs, simulator.task.kind.constants)
    best = candidates[static.static_returns(simulator, episodes, candidates).sum(axis=0).argmax()]
    assert StaticPolicy.chosen_on(simulator, pegs=pegs).pooled == best


def lead_keeping_costs(simulator, episodes):
    """The cost of the rule that keeps the lead, and of every part of it that a search could leave."""
    parts = [part for count in range(1, 5) for part in itertools.combinations(KEEP_THE_LEAD.guards, count)]
    played = (simulator.play(episodes, Action.IMPROVE, View(guards=part)) for part in parts)
    return [-outcomes["episode_return"].mean() for outcomes in played]


@pytest.mark.parametrize("decisions", [1, 10])
def test_no_part_of_the_rule_that_keeps_the_lead_beats_the_bar(decisions, monkeypatch):
    monkeypatch.setattr(static, "_STARTS", 2_000)
    simulator = Simulator(Market(Synthetic(seconds=3000), "all"), Task(decisions=decisions))
    episodes = spread_episodes(simulator, 2_000)
    bar = StaticPolicy.chosen_on(simulator).run(simulator, episodes).costs.mean()
    assert bar <= min(lead_keeping_costs(simulator, episodes))


def test_on_later_real_data_keeping_the_lead_saves_next_to_nothing(market_data):
    data = market_data / "lean/ibm"
    train, later = (Simulator(Market(data, split), Task(decisions=10)) for split in ("train", "validation"))
    episodes = spread_episodes(later, 3_000)
    bar = StaticPolicy.chosen_on(train).run(later, episodes).costs.mean()
    assert min(lead_keeping_costs(later, episodes)) > 0.99 * bar


def test_each_ticker_gets_the_cheaper_of_two_policies():
    simulator = Simulator(Market([Synthetic(seconds=1500, ticker=name) for name in ("SYNTHA", "SYNTHB")]))
    cheap = static.Static(Action.IMPROVE, REPEGGED)
    dear = static.Static(Action.CROSS)
    first = StaticPolicy({"SYNTHA": cheap}, dear)
    second = StaticPolicy({"SYNTHB": cheap}, dear)
    found = first.or_cheaper(second, simulator, spread_episodes(simulator, 200))
    assert found.by_ticker == {"SYNTHA": cheap, "SYNTHB": cheap}
