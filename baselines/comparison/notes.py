"""The sentences under a comparison's table: what a reader needs in order to weigh it."""

from collections.abc import Iterator, Mapping, Sequence

from baselines.comparison.entry import FULL_INFORMATION, OWN_REWARD, UNKNOWN_TRAINING, Entry
from baselines.comparison.exposure import CHOSEN_HERE, SAW_LATER, TRAINED_HERE
from baselines.comparison.rows import BOUND, Row
from baselines.comparison.scoring import CHOSEN_ON
from lob_gym import Market, Simulator
from lob_gym.evaluation.risk import guessed_and_dearest
from lob_gym.evaluation.statistics import FEWEST_BLOCKS
from lob_gym.sim.reaction import why_no_reaction
from lob_gym.tasks.task import REPLAY_CAVEAT

_NOTABLE_GUESS = 0.05
"""The share of the quantity, or of the cost, beyond the visible book from which a note mentions it."""


def write_notes(
    simulator: Simulator,
    entries: Sequence[Entry],
    rows: Sequence[Row],
    by_column: Mapping[str, Sequence[Row]],
    static_name: str,
    openings: int | None,
) -> Iterator[str]:
    """Yield each note that applies.

    Args:
        simulator: The split that was scored, and the task.
        entries: Who played.
        rows: The table's rows.
        by_column: The rows under each other condition, by the field of a row that shows it. The static
            policy's is first.
        static_name: The best static policy, with its settings.
        openings: How often the test split has been opened, if that was scored.
    """
    market = simulator.market
    yield from _explain_figures(simulator, rows, static_name)
    yield from _explain_conditions(simulator, rows, by_column)
    yield from _explain_labels(simulator, rows)
    if any(entry.made_for for entry in entries):
        yield (
            "Made for: it plays unchanged under these other conditions. The best static policy was chosen for these."
        )
    yield from _name_other_data(entries, market)
    yield from _warn_of_weak_evidence(simulator, rows)
    if openings:
        times = "once" if openings == 1 else f"{openings} times"
        yield f"This test split has now been opened {times} on this machine."
    yield REPLAY_CAVEAT


def _explain_figures(simulator: Simulator, rows: Sequence[Row], static_name: str) -> Iterator[str]:
    task = simulator.task
    chosen_on = " and ".join(CHOSEN_ON[simulator.market.split])
    yield (
        f"Costs are in {task.unit}; lower is better. ± is a 95% interval over blocks of time, for "
        f"each row alone. The best static policy was chosen on {chosen_on}."
    )
    if any(len(row.seed_costs) > 1 for row in rows):
        yield (
            "With several seeds, an interval and its p-value include the variance between them. Few seeds say little "
            "about that, so the interval is wide."
        )
    if "vwap_slippage_bps" in task.kind.figures:
        yield (
            f"It is {static_name}. To VWAP: the mean price, with fees, against the horizon's VWAP, in bps. Of volume: "
            "the order's part of all that traded until it was done."
        )
    if "pnl" in task.kind.figures:
        yield (
            f"It is {static_name}; where the one chosen would lose on these episodes, never quoting takes its place. A "
            "cost is minus the profit, which is spread plus inventory less fees. Rebates and drift are parts of that "
            "which take no skill: what the venue paid, and what the usual inventory made from the mid's mean move."
        )
    if task.participation:
        yield (
            f"The cap of {100 * task.participation:g}% of the volume limits each child. What is left at the deadline "
            "still crosses, so an order can exceed it."
        )


def _explain_conditions(
    simulator: Simulator, rows: Sequence[Row], by_column: Mapping[str, Sequence[Row]]
) -> Iterator[str]:
    impacts = [column for column in ("half_impact", "twice_impact") if column in by_column]
    if impacts:
        costs = " and ".join(f"{by_column[column][0].cost.mean:.3f}" for column in impacts)
        yield (
            "Half and twice impact: vs static again, as impact is fitted to public flow, and ours may differ. No agent "
            f"was retrained or told. The best static policy there costs {costs}."
        )
    if "reacting" in by_column:
        static_name = by_column["reacting"][0].label
        yield (
            "Under reaction: vs static again, with others answering orders inside the spread as they did in the "
            f"train split. No agent was retrained or told; the best static policy there is {static_name}."
        )
    elif not simulator.task.reaction:
        reason = why_no_reaction(simulator.market)
        if reason:
            yield f"One column is left out, as {reason}."
    if by_column or len({row.queue for row in rows}) > 1:
        yield (
            "Under each other condition, the best static policy is the cheaper of two: the one chosen for the task, "
            "and the one chosen for that condition."
        )


def _explain_labels(simulator: Simulator, rows: Sequence[Row]) -> Iterator[str]:
    labels = {label for row in rows for label in row.label.split(", ")}
    if FULL_INFORMATION in labels:
        yield "Full-information: it learnt from the reward of every action, which only a replay can give."
    if OWN_REWARD in labels:
        yield "Own reward: it learnt from a training reward of yours, which is no part of these figures."
    if UNKNOWN_TRAINING in labels:
        yield "Training unknown: a zip does not say on what data or task it learnt. If on these times, it is flattered."
    if BOUND in labels:
        note = (
            "Hindsight plays each episode's best constant action, knowing the future: a bound, not a policy."
        )
        if simulator.task.decisions > 1:
            note += " An agent that changes its action can pass it."
        if any(row.risk and row.risk.guard_messages for row in rows):
            note += " Guards can pass it."
        yield note
    if CHOSEN_HERE in labels:
        yield "Chosen here: it was kept for being the best on this split, which flatters it."
    if SAW_LATER in labels:
        yield "Saw later data: it was trained or chosen on times after this split begins, which can flatter it."
    if TRAINED_HERE in labels or simulator.market.split == "train":
        yield "Whatever was trained on these episodes is flattered by them."


def _name_other_data(entries: Sequence[Entry], market: Market) -> Iterator[str]:
    names_by_data: dict[str, list[str]] = {}
    for entry in entries:
        other_data = {saved.origin.data for saved in entry.saved} - {market.label}
        if other_data:
            names_by_data.setdefault("; ".join(sorted(other_data)), []).append(entry.name)
    for data, names in names_by_data.items():
        verb = "were" if len(names) > 1 else "was"
        yield f"{', '.join(names)} {verb} trained on {data}."


def _warn_of_weak_evidence(simulator: Simulator, rows: Sequence[Row]) -> Iterator[str]:
    if any(row.cost.margin is None for row in rows):
        yield (
            f"± ? marks fewer than {FEWEST_BLOCKS} blocks: too few to show that one agent beats another, so those rows "
            "are not ranked. Episodes that overlap are not independent, and a block spans at least two horizons "
            f"({2 * simulator.task.horizon:g} s) and holds a start time. More data or a shorter horizon gives more."
        )
    risks = [row.risk for row in rows if row.risk]
    beyond_book = max(risk.beyond_book for risk in risks)
    if beyond_book > _NOTABLE_GUESS:
        yield f"Up to {beyond_book:.0%} of an agent's quantity was priced past the levels that the data shows."
    guessed_bps, dearest_bps = guessed_and_dearest(risks)
    if simulator.task.reward == "shortfall" and guessed_bps > _NOTABLE_GUESS * dearest_bps:
        yield f"Up to {guessed_bps:.2f} bps of an agent's cost is a guess at the levels that the data does not show."
    if len({tape.info.date for tape in simulator.market.tapes}) == 1:
        yield "These results hold within this day."
