"""Saving an agent, and finding the saved agents at a path."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from baselines.feature_models.expanding_fits import ExpandingFits
from baselines.saved import FILE, Named, Origin, Policy, SavedAgent
from harness_factory.language import SETTINGS, Harness, HarnessError
from harness_factory.trainers.custom import EverySlot
from harness_factory.trainers.sb3_checkpoint import source_hash
from harness_factory.trainers.trainer import Trainer
from lob_gym import SettingError, Simulator
from lob_gym.data.layout import NS
from lob_gym.evaluation import Agent
from lob_gym.features.external import changed_tables
from lob_gym.sim import Features
from lob_gym.storage import Stored


def save_agent(
    trainer: Trainer,
    agent: Agent,
    harness: Harness,
    origin: Origin,
    folder: Path,
    calculators: tuple[ExpandingFits, ...] = (),
) -> None:
    """Write ``agent.json``, and whatever else the trainer keeps. Each fitted feature needs its calculator."""
    folder.mkdir(parents=True, exist_ok=True)
    trainer.save(agent, harness, folder)
    policy: Any = agent.inner if isinstance(agent, EverySlot) else agent
    if trainer.saved:  # it still knows all that it learnt before
        before, policy = trainer.saved[0].origin, trainer.saved[0].policy
        spans = {
            name: getattr(before, name) + getattr(origin, name) for name in ("trained_on", "selected_on")
        }
        origin = origin.model_copy(update=spans | {"training_reward": before.training_reward})
    elif type(policy) not in get_args(Policy):
        policy = Named(spec=trainer.spec, file_hash=source_hash(trainer.spec), prompts=dict(trainer.prompts))
    every_slot = isinstance(agent, EverySlot)
    SavedAgent(origin=origin, policy=policy, every_slot=every_slot, calculators=calculators).save(
        folder / FILE
    )


def can_save(trainer: Trainer, agent: Agent) -> bool:
    """Tell whether the agent could be loaded again: it is plain data, or its trainer has a ``load`` of its own."""
    return type(agent) in get_args(Policy) or getattr(trainer.load, "__func__", None) is not Trainer.load


def folder_for(origin: Origin, root: Path) -> Path:
    """Find a folder in ``root`` for a fitted agent: that of the same training, or else a new one."""
    name = re.sub(r"[^\w-]+", "-", origin.algorithm)
    reward = f"-reward-{origin.training_reward[-8:]}" if origin.training_reward else ""
    stem = f"{name}{reward}-seed-{origin.seed}"
    folder = root / stem
    copies = 1
    while (folder / FILE).exists() and SavedAgent.load(folder / FILE).origin != origin:
        copies += 1
        folder = root / f"{stem}-{copies}"
    return folder


def saved_at(path: Path) -> list[dict[Path, SavedAgent]]:
    """The agents of a file or its folder, of a folder that ``train`` or ``compare`` made, or that a campaign delivered.

    Returns:
        For each training, its seeds by their folders.
    """
    if (path / "manifest.json").exists():
        return [_delivered(path)]
    own = [path] if path.is_file() else list(path.glob(FILE))
    if not (files := own or sorted([*path.glob(f"*/{FILE}"), *path.glob(f"agents/*/{FILE}")])):
        raise SettingError(f"{path} holds no saved agent ({FILE}); if its training stopped, run that again")
    groups: dict[object, dict[Path, SavedAgent]] = {}
    for file in files:
        saved = SavedAgent.load(file)
        key = saved.origin.model_dump_json(exclude={"seed"}), saved.model_dump_json(include={"calculators"})
        groups.setdefault(key, {})[file.parent] = saved
    return list(groups.values())


class _Loose(Stored, extra="allow"):
    """The few fields that are wanted of a campaign's files."""

    format: int = 3


def _delivered(campaign: Path) -> dict[Path, SavedAgent]:
    result: Any = _Loose.load(campaign / "result.json") if (campaign / "result.json").exists() else None
    if not (result and result.hash):
        raise SettingError(f"the campaign in {campaign} has delivered no agent")
    folder = campaign / "agents" / Path(result.hash).name
    if (folder / FILE).exists():
        return {folder: SavedAgent.load(folder / FILE)}

    # Format 1 kept a learner's weights, or a model's name, alone. The manifest has the rest.
    manifest: Any = _Loose.load(campaign / "manifest.json")
    policy = {"kind": "named", "spec": result.agent if (folder / "llm.json").exists() else None}
    if (folder / "learner.json").exists():
        policy = _Loose.load(folder / "learner.json").model_dump(exclude={"format"}) | {"kind": "learner"}

    def spans(*splits: str) -> list[dict[str, Any]]:
        found = ((tape["name"], tape["splits"].get(split)) for tape in manifest.tapes for split in splits)
        return [
            {"day": day.upper(), "from_ns": round(s[0] * NS), "until_ns": int(s[1] * NS)}
            for day, s in found
            if s
        ]

    origin = {name: manifest.brief[name] for name in ("seed", "task")} | {
        "algorithm": result.agent,
        "steps": 0,
        "harness": result.harness,
        "fees": sorted({(tape["maker_fee"], tape["taker_fee"]) for tape in manifest.tapes}),
        "data": result.data,
        "trained_on": spans("train", "all"),
        "selected_on": spans("validation"),
    }
    return {folder: SavedAgent.parse(json.dumps({"format": 2, "origin": origin, "policy": policy}), folder)}


def harness_of(saved: SavedAgent, features: Features) -> Harness:
    try:
        harness = Harness.parse(saved.origin.harness, features)
    except HarnessError as error:
        raise HarnessError(
            f"the saved agent's harness: {error}. A feature of your own needs its --plugin"
        ) from None
    if changed := list(changed_tables(saved.origin.tables, features)):
        raise SettingError(f"{'; '.join(changed)} since the agent {saved.origin.algorithm} was saved")
    return harness


def require_fit(trainer: Trainer, simulator: Simulator, harness: Harness) -> None:
    """Refuse an agent that was made for another task or harness, or whose calculators are too late."""
    trainer.require(simulator.task)
    for saved in trainer.saved[:1]:
        changes = [
            *saved.origin.task_differences(simulator.task, simulator.fees),
            *_differences(
                harness_of(saved, harness.feature_set).on(saved.origin.task), harness.on(simulator.task)
            ),
        ]
        if changes:
            raise SettingError(f"the saved agent {trainer.name} does not fit: {'; '.join(changes)}")
        saved.view(harness.compile(), simulator.market)


def _differences(then: Harness, now: Harness) -> Iterator[str]:
    # Only a language model deliberates, so one harness can serve it and a network in the same table.
    for name in SETTINGS:
        if name != "decide" and then.words(name) != now.words(name):
            yield f"{name} was {' '.join(then.words(name)) or 'NONE'}, and is now {' '.join(now.words(name)) or 'NONE'}"
