"""All that is known of the files which earlier releases stored. The rest of the project sees today's shapes alone.

It works on plain JSON values and arrays, so that the packages which own the files can each call it as they load one.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lob_gym.data.layout import NS
from lob_gym.errors import StorageError
from lob_gym.evaluation.agent import rowwise
from lob_gym.sim import Context, View
from lob_gym.storage import Stored
from lob_gym.tasks import Action

Values: TypeAlias = dict[str, Any]

_WEAKER_YARDSTICK = "constants"


def upgrade_agent(values: Values) -> Values:
    """Upgrade ``agent.json``.

    Format 1 could hold only a network. Before format 3 an agent saw the market at once, and could amend its orders.
    """
    if values["format"] < 2:
        network = dict(values.pop("network"), kind="network", name=values["origin"]["algorithm"])
        network["scaling"] = {name: network.pop(name) for name in ("centre", "gain")}
        values["policy"] = network
    if values["format"] < 3:
        values["origin"]["task"] = {"feed_latency": 0.0, "amend": True, **values["origin"]["task"]}
    return values | {"format": 3}


def upgrade_manifest(values: Values) -> Values:
    """Upgrade ``manifest.json``. It keeps its format's number, which says how the rest of the folder was made.

    Formats 1 and 2 had a weaker yardstick, and counted each ticker by its hours. Format 1 also scored on the
    validation split alone, and gave the name ``learner`` to the linear learner.
    """
    match values:
        case {"agent": {"effort": dict(effort)}}:
            effort.pop("audited_episodes", None)  # any format may hold this, and the audit sizes itself
            effort.setdefault("promotion_errors", 1.0)
            effort.setdefault("delivery_errors", 1.0)
    if values["format"] == 1:
        values["agent"]["effort"].update(folds=0, ablations=0)
        if values["brief"]["agent"] == "learner":
            values["brief"]["agent"] = "ridge"
    if values["format"] < 3:
        values["yardstick"] = _WEAKER_YARDSTICK
        values["brief"]["panel"] = False
    return values


def was_judged_under_reaction(manifest_format: int) -> bool:
    """Tell whether a campaign's test was played under reaction too. If not, it stored no answers for that."""
    return manifest_format > 1


def keep_pinned_plugins(hashes: dict[str, str], manifest_format: int) -> dict[str, str]:
    """Drop the files that a manifest could not have pinned.

    Before format 3 it pinned only the last of several files with one name. The others have keys such as ``1/name.py``.
    """
    if manifest_format >= 3:
        return hashes
    return {name: digest for name, digest in hashes.items() if "/" not in name}


def upgrade_walk(values: Values) -> Values:
    """Upgrade ``walk-forward.json``. Format 1 had a weaker yardstick, and counted each ticker by its hours."""
    if values["format"] >= 2:
        return values
    return values | {"format": 2, "yardstick": _WEAKER_YARDSTICK, "brief": values["brief"] | {"panel": False}}


def upgrade_result(values: Values) -> Values:
    """Upgrade ``result.json``. The first campaigns stored no rows, so these are made from the test's summary."""
    if "rows" in values or "test" not in values or not values["test"]["episodes"]:
        return values
    test = values["test"]
    risks = values["risk"]
    evolved = {
        "agent": "evolved",
        "cost": _without_interval(test["evolved_bps"]),
        "vs_static": _negated(test["gain_vs_static"]),
        "vs_start": _negated(test["gain_vs_start"]),
        "risk": risks["evolved"],
        "episodes": test["episodes"],
    }
    start = _row_of_risk("start", risks["start"])
    best_static = _row_of_risk("best static", risks["best_static"]) | {"label": values["best_static"]}
    return values | {"rows": [evolved, start, best_static]}


def _without_interval(mean: float) -> Values:
    return {"mean": mean, "error": None, "blocks": 0}


def _negated(estimate: Values) -> Values:
    return estimate | {"mean": -estimate["mean"]}


def _row_of_risk(agent: str, risk: Values) -> Values:
    return {"agent": agent, "cost": _without_interval(risk["cost"]), "vs_static": None, "risk": risk}


class AnyFile(Stored, extra="allow"):
    """One of a campaign's JSON files, of any format, for a reader that wants only a few of its fields."""

    format: int = 3


def rebuild_delivered_agent(campaign: Path, agent_folder: Path) -> Values:
    """Put together the ``agent.json`` that a campaign of format 1 did not store.

    It kept a learner's weights, or a language model's name, alone. Its manifest and its result have the rest.
    """
    result: Any = AnyFile.load(campaign / "result.json")
    manifest: Any = AnyFile.load(campaign / "manifest.json")
    weights = agent_folder / "learner.json"
    if weights.exists():
        policy = AnyFile.load(weights).model_dump(exclude={"format"}) | {"kind": "learner"}
    elif (agent_folder / "llm.json").exists():
        policy = {"kind": "named", "spec": result.agent}
    else:
        policy = {"kind": "named", "spec": None}
    origin = {
        "algorithm": result.agent,
        "seed": manifest.brief["seed"],
        "steps": 0,
        "harness": result.harness,
        "task": manifest.brief["task"],
        "fees": sorted({(tape["maker_fee"], tape["taker_fee"]) for tape in manifest.tapes}),
        "data": result.data,
        "trained_on": _spans_of(manifest.tapes, "train", "all"),
        "selected_on": _spans_of(manifest.tapes, "validation"),
    }
    return {"format": 2, "origin": origin, "policy": policy}


def _spans_of(tapes: list[Values], *splits: str) -> list[Values]:
    spans = []
    for tape in tapes:
        for split in splits:
            if split in tape["splits"]:
                start, end = tape["splits"][split]
                spans.append(
                    {"day": tape["name"].upper(), "from_ns": round(start * NS), "until_ns": int(end * NS)}
                )
    return spans


@rowwise
@dataclass
class AnswersByCall:
    """Plays an answers file of format 1, which holds the answers of every call in one array.

    They come after an unstated number that were given to the audit.

    Attributes:
        unplayed: The answers that are left.
        shares: Each action's share of the decisions that were scored, by which the audit's answers are told apart.
            It is ``None`` if there are none to skip.
    """

    unplayed: NDArray[np.int16]
    shares: Mapping[str, float] | None
    name = "the stored answers"

    @classmethod
    def find_in(
        cls, arrays: Mapping[str, NDArray[np.int16]], shares: Mapping[str, float] | None
    ) -> "AnswersByCall | None":
        """Give the player of an answers file's arrays, or ``None`` if they are of a later format."""
        return cls(arrays["answers"], shares) if "answers" in arrays else None

    def act(self, observations: NDArray[np.float32], context: Context) -> ArrayLike:
        """Give the next answers, one for each row."""
        if self.shares is not None:
            self.unplayed = self.unplayed[self._count_audited(context.view, self.shares) :]
            self.shares = None
        count = len(observations)
        if len(self.unplayed) < count:
            raise StorageError("the agent's stored answers run out")
        answers = self.unplayed[:count]
        self.unplayed = self.unplayed[count:]
        return answers

    def _count_audited(self, view: View, shares: Mapping[str, float]) -> int:
        """Find the fewest answers to skip for the rest to hold each action in its share."""
        last_first = view.allow(self.unplayed)[::-1]
        lengths = np.arange(1, len(last_first) + 1)
        tail_fits = np.ones(len(last_first), np.bool_)
        for name, share in shares.items():
            counts = np.cumsum(last_first == Action[name])
            tail_fits &= np.isclose(counts / lengths, share, rtol=1e-12, atol=0)
        return int(tail_fits[::-1].argmax())
