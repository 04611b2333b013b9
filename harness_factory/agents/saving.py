"""Saves an agent, and finds the saved agents at a path."""

import json
import re
from pathlib import Path
from typing import Any, get_args

from baselines.feature_models.expanding_fits import ExpandingFits
from baselines.saved import FILE, DataAgent, Origin, SavedAgent
from harness_factory.agents.pretrained import EverySlot
from harness_factory.agents.sb3_checkpoint import zip_files
from harness_factory.agents.source import AgentSource
from harness_factory.language import Harness, HarnessError
from harness_factory.plugins import file_of, plugin_hash
from harness_factory.trainers.trainer import RewardTrainer, Trainer
from lob_gym import Market, SettingError, Simulator, older_formats
from lob_gym.evaluation import Agent
from lob_gym.features.external import changed_tables
from lob_gym.sim import Features


def describe_origin(
    source: AgentSource, seed: int, harness: Harness, train: Simulator, chosen_on: Market | None = None
) -> Origin:
    """Record how an agent was made: with this seed and harness, learning on ``train``, and chosen on ``chosen_on``."""
    steps = 0
    reward = None
    if isinstance(source.trainer, RewardTrainer):
        steps = source.trainer.steps
        reward = source.trainer.reward
    return Origin.of(source.name, seed, steps, harness.text, train, chosen_on, harness.compile(), reward)


def save_agent(
    source: AgentSource,
    agent: Agent,
    harness: Harness,
    origin: Origin,
    folder: Path,
    feature_models: tuple[ExpandingFits, ...] = (),
) -> None:
    """Write ``agent.json``, and whatever else the agent's trainer keeps.

    Args:
        source: Where the agent came from.
        agent: The agent.
        harness: Its harness.
        origin: How it was made.
        folder: Its own folder, which is made if need be.
        feature_models: Those of each fitted feature of the harness.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if source.trainer:
        source.trainer.save(agent, harness, folder)
    stored: Any = agent.inner if isinstance(agent, EverySlot) else agent
    if source.saved:
        stored = source.saved[0].policy
        origin = _add_earlier_training(origin, source.saved[0].origin)
    elif not _is_data(stored):
        stored = source.describe(stored).model_copy(update={"file_hash": hash_files_of(source.spec)})
    every_slot = isinstance(agent, EverySlot)
    saved = SavedAgent(origin=origin, policy=stored, every_slot=every_slot, calculators=feature_models)
    saved.save(folder / FILE)


def _add_earlier_training(origin: Origin, earlier: Origin) -> Origin:
    """Record that an agent which was saved before still knows all that it learnt then."""
    return origin.model_copy(
        update={
            "trained_on": earlier.trained_on + origin.trained_on,
            "selected_on": earlier.selected_on + origin.selected_on,
            "training_reward": earlier.training_reward,
        }
    )


def _is_data(agent: Agent) -> bool:
    return type(agent) in get_args(DataAgent)


def can_save(source: AgentSource, agent: Agent) -> bool:
    """Tell whether a fitted agent could be loaded again: it is plain data, or its trainer has a ``load`` of its own."""
    if _is_data(agent) or source.trainer is None:
        return True
    return getattr(source.trainer.load, "__func__", None) is not Trainer.load


def hash_files_of(name: object) -> str | None:
    """Hash the files that an agent's name stands for, if any: Python, or a zip and its normaliser."""
    python_file = file_of(name)
    if python_file:
        return plugin_hash(python_file)
    return "+".join(plugin_hash(path) for path in zip_files(name)) or None


def choose_folder(origin: Origin, root: Path) -> Path:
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
    """Read the saved agents at a path.

    Args:
        path: An agent's file or its folder, a folder that ``train`` or ``compare`` made, or a finished campaign's.

    Returns:
        For each training, its seeds by their folders.
    """
    if (path / "manifest.json").exists():
        return [_read_delivered(path)]
    files = [path] if path.is_file() else list(path.glob(FILE))
    if not files:
        files = sorted([*path.glob(f"*/{FILE}"), *path.glob(f"agents/*/{FILE}")])
    if not files:
        raise SettingError(f"{path} holds no saved agent ({FILE}); if its training stopped, run that again")
    trainings: dict[tuple[str, str], dict[Path, SavedAgent]] = {}
    for file in files:
        saved = SavedAgent.load(file)
        origin = saved.origin.model_dump_json(exclude={"seed"})
        feature_models = saved.model_dump_json(include={"calculators"})
        trainings.setdefault((origin, feature_models), {})[file.parent] = saved
    return list(trainings.values())


def _read_delivered(campaign: Path) -> dict[Path, SavedAgent]:
    result_file = campaign / "result.json"
    result: Any = older_formats.AnyFile.load(result_file) if result_file.exists() else None
    if not result or not result.hash:
        raise SettingError(f"the campaign in {campaign} has delivered no agent")
    folder = campaign / "agents" / Path(result.hash).name
    if (folder / FILE).exists():
        return {folder: SavedAgent.load(folder / FILE)}
    rebuilt = older_formats.rebuild_delivered_agent(campaign, folder)
    return {folder: SavedAgent.parse(json.dumps(rebuilt), folder)}


def read_harness(saved: SavedAgent, features: Features) -> Harness:
    """Parse a saved agent's harness. Refuse it if a feature is unknown, or a table has changed since."""
    try:
        harness = Harness.parse(saved.origin.harness, features)
    except HarnessError as error:
        raise HarnessError(
            f"the saved agent's harness: {error}. A feature of your own needs its --plugin"
        ) from None
    changed = list(changed_tables(saved.origin.tables, features))
    if changed:
        raise SettingError(f"{'; '.join(changed)} since the agent {saved.origin.algorithm} was saved")
    return harness
