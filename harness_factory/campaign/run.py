"""Start or resume a campaign, and see it through to its result."""

from __future__ import annotations

import dataclasses
import datetime
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from baselines.comparison.details import write_parquet
from baselines.comparison.scoring import refuse_leak
from baselines.rewards import TrainingReward
from baselines.saved import Origin
from harness_factory.campaign.brief import Brief, BriefLike, merged
from harness_factory.campaign.findings import Findings
from harness_factory.campaign.folder import Campaign, ChangedError, Folder, run_path, unused_path
from harness_factory.campaign.loop import Search
from harness_factory.campaign.manifest import PinnedAgent, pin
from harness_factory.campaign.replay import Replay
from harness_factory.campaign.result import Result, Seal
from harness_factory.campaign.verdict import require_blocks
from harness_factory.campaign.yardstick import Yardstick
from harness_factory.factories.lineage import Generation, Status
from harness_factory.language import Harness
from harness_factory.plugins import instance_of
from harness_factory.registry import AgentLike, FactoryLike, Registry, reward_of
from harness_factory.trainers.built_in import LEAD_KEEPER
from harness_factory.trainers.sb3_checkpoint import BARE, SB3Checkpoint, zip_files
from harness_factory.trainers.stored import require_fit, save_agent
from harness_factory.trainers.trainer import Effort, Plan
from lob_gym import Dataset, Market, SettingError, Simulator, Synthetic
from lob_gym.data import Data
from lob_gym.errors import StorageError
from lob_gym.evaluation import Agent
from lob_gym.evaluation.openings import note_opening

Listener: TypeAlias = Callable[[Campaign, int], None]
"""Hears the campaign when it starts and after each generation, with the most generations that it may run."""


def evolve(
    brief: BriefLike = None,
    *,
    out: str | os.PathLike[str] | None = None,
    listener: Listener | None = None,
    **settings: Any,
) -> Campaign:
    """Evolve a harness on the train and validation splits, and judge it once on the test split.

    Args:
        brief: a TOML file.
        out: a new folder; by default, one under ``runs``.
        listener: is called with the campaign and its most generations, at the start and after each generation.
        settings: a brief's keys, which override it. ``data`` may also be tapes or a dataset, and ``agent``, ``factory``
            and ``training_reward`` objects or functions of your own; a resume must be given these again.

    Returns:
        The finished campaign.
    """
    objects = Objects.taken_from(settings)
    return begin(with_saved_defaults(brief, settings).checked(), out, objects, listener)


def begin(
    brief: Brief,
    out: str | os.PathLike[str] | None,
    objects: Objects,
    listener: Listener | None = None,
    pooled: bool = False,
    yardstick: Yardstick = Yardstick.SIGNAL_FREE,
) -> Campaign:
    """As :func:`evolve`. A campaign whose test is ``pooled`` with others need not have blocks enough of its own."""
    if out is not None:
        Folder(out).require_empty()
    brief = playable(brief, dataset := brief.dataset(objects.data))
    folder = Folder(out if out is not None else new_folder(dataset))
    search = search_of(brief, dataset, objects, folder.path)
    if not pooled:
        require_blocks(search.trial.test_blocks())
    manifest = pin(brief, dataset, PinnedAgent.of(search.trial.trainer, search.trial.effort))
    manifest = manifest.model_copy(update={"yardstick": yardstick})
    folder.path.mkdir(parents=True, exist_ok=True)
    with folder.locked():
        folder.require_empty()
        manifest.save(folder.manifest)
        return _carry_on(Campaign.open(folder.path), search, listener)


def resume(path: str | os.PathLike[str], *, listener: Listener | None = None, **settings: Any) -> Campaign:
    """Finish a campaign as if it had never stopped.

    Args:
        path: its folder.
        listener: as for :func:`evolve`.
        settings: another budget, the new places of its files, and any objects that it was started with.

    Returns:
        The finished campaign.
    """
    with (folder := Campaign.open(path).folder).locked():
        campaign, objects = Campaign.open(path), Objects.taken_from(settings)
        brief, manifest = campaign.brief(**settings), campaign.manifest
        dataset = manifest.dataset(brief, objects.data)
        changes = list(manifest.differences(now := pin(brief, dataset, manifest.agent)))
        if not changes and not campaign.result and manifest.revision < now.revision:
            changes = list(Replay(campaign, brief, dataset).of_ledger())[
                :1
            ]  # or its scores would mix two rules
        if changes:
            raise ChangedError(f"{path} cannot resume: {'; '.join(manifest.explained(changes))}")
        if campaign.result:
            if brief.budget != manifest.brief.budget:
                raise StorageError(f"{path} has finished and opened its test split, so it cannot go further")
            return campaign
        search = search_of(brief, dataset, objects, folder.path, manifest.agent.effort)
        agent = manifest.agent.model_copy(update={"name": search.trial.trainer.name})
        current = {"brief": brief, "format": now.format, "agent": agent, "plugins": now.plugins}
        (manifest := manifest.model_copy(update=current)).save(folder.manifest)
        return _carry_on(dataclasses.replace(campaign, manifest=manifest), search, listener)


@dataclasses.dataclass(frozen=True)
class Objects:
    """The settings that a brief cannot store."""

    data: Data = None
    agent: AgentLike | None = None
    factory: FactoryLike | None = None
    reward: TrainingReward | None = None

    @classmethod
    def taken_from(cls, settings: dict[str, Any]) -> Objects:
        """It leaves in ``settings`` what the brief keeps of each."""
        if isinstance(settings.get("data"), Synthetic):
            settings["synthetic"] = dataclasses.asdict(settings.pop("data"))
        found, data = {}, settings.get("data")
        if not all(
            isinstance(one, str | os.PathLike | None)
            for one in (data if isinstance(data, list | tuple) else [data])
        ):
            found["data"] = settings.pop("data")
        for role in ("agent", "factory"):
            if isinstance(given := settings.get(role), os.PathLike):
                settings[role] = str(given)
            elif not isinstance(given, str | None):
                found[role], settings[role] = instance_of(given, role)
        if not isinstance(given := settings.get("training_reward"), str) and (reward := reward_of(given)):
            found["reward"], settings["training_reward"] = reward, reward.label
        return cls(**found)


def with_saved_defaults(base: BriefLike, settings: dict[str, Any]) -> Brief:
    """Make the brief, with what its agent brings: a saved one's harness and task unless given, or a rule's guards."""
    brief = merged(base, settings)
    if files := zip_files(brief.agent):
        if "harness" in brief.model_fields_set:
            return brief
        SB3Checkpoint(brief.feature_set, *files).require_bare()
        return merged(brief, {"harness": BARE})
    if brief.saved_agent:
        origin = Registry(brief.feature_set).trainer(brief.agent).saved[0].origin
        return merged(base, settings, origin)
    if brief.agent == LEAD_KEEPER.name:
        return merged(brief, {"harness": LEAD_KEEPER.harness_for(brief.start)})
    return brief


def playable(brief: Brief, dataset: Dataset) -> Brief:
    """The brief with its size filled in.

    It refuses a split that is too short, unknown fees, or a feature that fails, before anything is stored or paid for.
    """
    simulators = [Simulator(Market(dataset, split), brief.task) for split in brief.trial.splits]
    first, features = simulators[0], brief.feature_set
    offered = features.offered(first.market.tapes)
    for simulator in simulators:
        simulator.require_fees()
        for feature in features.named([*brief.start.features, *offered]):
            feature.require(simulator.market.tapes)
    for feature in features.only(offered).own:
        feature.column(first.market.tapes[0], brief.start.lookback)
    return brief.model_copy(update={"task": first.task})


def search_of(
    brief: Brief,
    dataset: Dataset,
    objects: Objects | None = None,
    folder: Path | None = None,
    effort: Effort | None = None,
) -> Search:
    """A brief's search. Language models record their calls in ``folder``, and ``effort`` is for one that has begun."""
    goal, objects = brief.goal, objects or Objects()
    reward = objects.reward or reward_of(brief.training_reward)
    registry = Registry(goal.start.feature_set, brief.budget, brief.llm, folder, reward=reward)
    trainer = registry.trainer(objects.agent or brief.agent)
    factory = registry.factory(
        objects.factory or brief.factory, None if registry.models_in_use else brief.budget.minutes
    )
    if brief.llm.prompts and not registry.models_in_use:
        raise SettingError("prompts are for language models, and neither the agent nor the Factory is one")
    effort = trainer.effort_for(
        Plan(
            brief.task, goal.start, brief.frozen, brief.trial.online, factory.name, effort, goal.aims_at_start
        )
    )
    trial = brief.trial(dataset, brief.task, trainer, effort, goal, brief.seed)
    trial.simulator.require_fees()
    require_fit(trainer, trial.simulator, goal.start)
    trainer.require_quantities(goal.start)
    refuse_leak(trainer.saved, Market(dataset, trial.splits[-1]))
    return Search(brief, trial, factory, registry.models.meter if registry.models_in_use else None)


def conclude(
    search: Search, lineage: list[Generation], stopped: str, agent_for: Callable[[Harness], Agent]
) -> Result:
    """The result of a finished search."""
    trial, best = search.trial, None
    if lineage[0].status == Status.VOID:
        summary = f"The starting harness failed its audit, so nothing was scored: {lineage[0].leak}."
        findings = Findings(verdict="void", summary=summary)
    else:
        best = trial.delivered(lineage, search.brief.frozen)
        findings = trial.conclude(best, lineage, agent_for)
        best = None if findings.verdict == "void" else best
    return Result(
        harness=best and best.text,
        hash=best and best.hash,
        data=Market(trial.dataset, "all").label,
        terms=trial.simulator.terms,
        agent=trial.trainer.name,
        factory=search.factory.name,
        full_information=trial.trainer.full_information,
        stopped=stopped,
        spend=search.meter and search.meter.spend,
        **dict(findings),
    )


def _carry_on(campaign: Campaign, search: Search, listener: Listener | None) -> Campaign:
    from harness_factory.campaign.report import write_report

    folder, lineage, seal, trial = campaign.folder, campaign.lineage, campaign.seal, search.trial
    trial.yardstick = campaign.manifest.yardstick
    if search.meter and lineage and lineage[-1].spend:
        search.meter.restore(lineage[-1].spend)

    def tell(*new: Generation) -> None:
        if listener:
            listener(dataclasses.replace(campaign, lineage=[*lineage, *new]), search.generations)

    def keep(record: Generation) -> None:
        trial.recorder.flush(folder.answers(record.generation))
        record.append_to(folder.ledger)
        tell(record)

    def stored_agent(harness: Harness) -> Agent:
        agent, trainer = trial.prepared(harness, lineage), trial.trainer
        chosen_on = None if trial.online else trial.simulator.market
        origin = Origin.of(
            trainer.name,
            trial.seed,
            trainer.steps,
            harness.text,
            trial.train,
            chosen_on,
            harness.compile(),
            trainer.reward,
        )
        calculators = trainer.calculators(harness, trial.fitted_on) if trial.fitted_on else ()
        save_agent(trainer, agent, harness, origin, folder.agents / harness.hash, calculators)
        return agent

    tell()
    if seal is None:
        stopped = search.run(lineage, keep)
        openings = (
            0 if lineage[0].status == Status.VOID else note_opening(trial.dataset, campaign.manifest.id)
        )
        (seal := Seal(records=len(lineage), stopped=stopped, test_openings=openings)).save(folder.seal)
    if search.meter:
        search.meter.release()
    trial.recorder.runs.clear()  # of a generation that the budget cut short
    result = conclude(search, lineage, seal.stopped, stored_agent)
    trial.recorder.flush(folder.answers("test"))
    campaign = dataclasses.replace(campaign, seal=seal, result=result)
    if result.harness:
        campaign.harness.save(folder.harness)
    if trial.tested:
        write_parquet(trial.tested.episodes(), folder.episodes)
        write_parquet(trial.tested.fills(), folder.fills)
    write_report(campaign)
    result.save(folder.result)  # last, so that its presence means that all is there
    return campaign


def new_folder(dataset: Dataset) -> Path:
    return unused_path(run_path(dataset, f"{datetime.datetime.now():%Y%m%d-%H%M%S}"))
