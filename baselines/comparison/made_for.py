"""Says for which conditions a saved agent was made, where it is scored under others."""

from collections.abc import Iterator, Sequence

from baselines.saved import Origin, SavedAgent
from lob_gym import Simulator, Task
from lob_gym.tasks.latency import format_latency

MADE_FOR = "made for"


def label_conditions(agents: Sequence[SavedAgent], simulator: Simulator) -> str:
    """Give a label such as ``made for latency 1 ms``. It is empty if the agents were made for these conditions."""
    conditions = [words for saved in agents for words in _list_differences(saved.origin, simulator)]
    if not conditions:
        return ""
    return f"{MADE_FOR} {'; '.join(dict.fromkeys(conditions))}"


def _list_differences(origin: Origin, simulator: Simulator) -> Iterator[str]:
    for name, words in _describe_conditions(origin.task).items():
        if getattr(origin.task, name) != getattr(simulator.task, name):
            yield words
    new_fees = [fees for fees in simulator.fees if fees not in origin.fees]
    if new_fees and origin.fees:
        # The text of fees names the maker's and then the taker's.
        sides_then = str(origin.fees[0]).split(", ")
        sides_now = str(new_fees[0]).split(", ")
        yield from (then for then, now in zip(sides_then, sides_now, strict=True) if then != now)


def _describe_conditions(task: Task) -> dict[str, str]:
    """Word each setting that may differ, by its name. The fees are left out, as they depend on the venue too."""
    cap = f"at most {100 * task.participation:g}%" if task.participation else "any part"
    words = {
        "latency": f"latency {format_latency(task.latency)}",
        "feed_latency": f"feed latency {format_latency(task.feed_latency)}",
        "amend": "a venue that amends" if task.amend else "a venue that cannot amend",
        "queue": f"{task.queue} fills",
        "reaction": "reaction" if task.reaction else "no reaction",
        "refill": "refill" if task.refill else "no refill",
        "impact": f"impact {task.impact:g}" if task.impact else "no impact",
        "participation": f"{cap} of the volume",
        "reward": f"the {task.reward} reward",
    }
    if task.size is None:
        return words
    return {"size": f"size {task.size_text}", **words}
