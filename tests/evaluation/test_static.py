import dataclasses

import pytest

from baselines.spans import overlap, reaches, spans_of
from lob_gym import Dataset, Market, Simulator, Synthetic, Tape, Task
from lob_gym.data import Messages
from lob_gym.evaluation import best_static, spread_episodes, static
from lob_gym.evaluation.pegs import PEGS, REPEGGED, UNPEGGED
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
    info, messages = dataclasses.replace(tape.info, ticker="ABC", venue="NASDAQ"), tape.messages()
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
    candidates = static.constants_under(pegs)
    best = candidates[static.static_returns(simulator, episodes, candidates).sum(axis=0).argmax()]
    assert StaticPolicy.chosen_on(simulator, pegs=pegs).pooled == best
