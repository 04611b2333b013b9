"""Starts or resumes a campaign, and sees it through to its result."""

from __future__ import annotations

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeAlias

from baselines.comparison.details import write_parquet
from baselines.comparison.exposure import refuse_leak
from baselines.rewards import TrainingReward
from harness_factory.agents.rules import LEAD_KEEPER
from harness_factory.agents.sb3_checkpoint import BARE, SB3Checkpoint, zip_files
from harness_factory.campaign.assembly import assemble_search, conclude, run_search
from harness_factory.campaign.brief import Brief, BriefLike, merge_brief
from harness_factory.campaign.campaign import Campaign
from harness_factory.campaign.recompute import Recomputation
from harness_factory.campaign.results.result import Seal
from harness_factory.campaign.results.verdict import require_blocks
from harness_factory.campaign.results.yardstick import Yardstick
from harness_factory.campaign.search.loop import Search
from harness_factory.campaign.store.contents import ChangedError
from harness_factory.campaign.store.folder import Folder, new_run_path
from harness_factory.campaign.store.manifest import Manifest, PinnedAgent
from harness_factory.campaign.store.notebook import Notebook
from harness_factory.factories.lineage import Generation, Status
from harness_factory.plugins import instance_of
from harness_factory.policies.checks import require_fit
from harness_factory.policies.policy import Policy
from harness_factory.registry import AgentLike, FactoryLike, Registry, reward_of
from harness_factory.trainers.effort import Effort, Plan
from harness_factory.workers import spread
from lob_gym import Dataset, Market, SettingError, Simulator, Synthetic
from lob_gym.data import Data
from lob_gym.errors import StorageError
from lob_gym.evaluation.openings import note_opening
from lob_gym.evaluation.static import Mapper

Listener: TypeAlias = Callable[[Campaign, int], None]
"""Is shown the campaign when it starts and after each generation, with the most generations that it may run."""


def evolve(
    brief: BriefLike = None,
    *,
    out: str | os.PathLike[str] | None = None,
    listener: Listener | None = None,
    workers: int | None = None,
    ray: str | None = None,
    **settings: Any,
) -> Campaign:
    """Evolve a harness on the train and validation splits, and judge it once on the test split.

    Args:
        brief: A TOML file of settings.
        out: A new folder. By default, one under ``runs``.
        listener: Is called with the campaign and its most generations, at the start and after each generation.
        workers: With several tickers, a number of local processes to share the test's work for each. Without it,
            threads use every core.
        ray: In their place, the address of a Ray cluster.
        settings: A brief's keys, which override it. ``data`` may also be tapes or a dataset, and ``agent``, ``factory``
            and ``training_reward`` objects or functions of your own. A resume must be given these again.

    Returns:
        The finished campaign.

    Raises:
        SettingError: If a setting is not allowed, or the test split is too short for a verdict.
        StorageError: If ``out`` is not empty.

    Example:
        >>> import tempfile
        >>> from harness_factory import evolve
        >>> from lob_gym import Synthetic
        >>> data = Synthetic(seconds=6000)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     campaign = evolve(data=data, agent="constant:JOIN", budget={"generations": 0}, out=folder)
        >>> campaign.verdict
        'no_evidence'
    """
    objects = Objects.take_from(settings)
    checked = brief_with_agent_defaults(brief, settings).checked()
    with _pool_for(checked, workers, ray) as mapper:
        return begin(checked, out, objects, listener, mapper=mapper)


def _pool_for(brief: Brief, workers: int | None, ray: str | None) -> AbstractContextManager[Mapper]:
    return nullcontext(map) if workers is None and ray is None else spread(workers, ray, brief.code_files)


def begin(
    brief: Brief,
    out: str | os.PathLike[str] | None,
    objects: Objects,
    listener: Listener | None = None,
    pooled: bool = False,
    yardstick: Yardstick = Yardstick.SIGNAL_FREE,
    mapper: Mapper = map,
) -> Campaign:
    """Run a checked brief. A campaign whose test is ``pooled`` with others need not have blocks enough of its own."""
    with begun(brief, out, objects, pooled, yardstick) as (campaign, search):
        search.evaluator.mapper = mapper
        return _carry_on(campaign, search, listener)


@contextmanager
def begun(
    brief: Brief,
    out: str | os.PathLike[str] | None,
    objects: Objects,
    pooled: bool = False,
    yardstick: Yardstick = Yardstick.SIGNAL_FREE,
) -> Iterator[tuple[Campaign, Search]]:
    """Make a campaign's folder and its search, and hold the folder's lock."""
    if out is not None:
        Folder(out).require_empty()
    dataset = brief.dataset(objects.data)
    brief = fit_brief_to_data(brief, dataset)
    folder = Folder(new_run_path(dataset) if out is None else out)
    search = search_of(brief, dataset, objects, folder.path)
    evaluator = search.evaluator
    if not pooled:
        require_blocks(evaluator.count_test_blocks())
    manifest = Manifest.of(brief, dataset, PinnedAgent.of(evaluator.source, evaluator.effort))
    with folder.created():
        manifest.model_copy(update={"yardstick": yardstick}).save(folder.manifest)
        campaign = Campaign.open(folder.path)
        _attach(search, campaign)
        yield campaign, search


def resume(
    path: str | os.PathLike[str],
    *,
    listener: Listener | None = None,
    workers: int | None = None,
    ray: str | None = None,
    **settings: Any,
) -> Campaign:
    """Finish a campaign as if it had never stopped.

    Args:
        path: Its folder.
        listener: As for :func:`evolve`.
        workers: As for :func:`evolve`.
        ray: As for :func:`evolve`.
        settings: Another budget, the new places of its files, and any objects that it was started with.

    Returns:
        The finished campaign.

    Raises:
        StorageError: If its data, its files or any other setting has changed.
    """
    with reopened(path, settings) as (campaign, search):
        if search is None:
            return campaign
        with _pool_for(search.brief, workers, ray) as mapper:
            search.evaluator.mapper = mapper
            return _carry_on(campaign, search, listener)


@contextmanager
def reopened(
    path: str | os.PathLike[str], settings: dict[str, Any]
) -> Iterator[tuple[Campaign, Search | None]]:
    """Check a campaign against what it pinned, make its search unless it has finished, and hold the folder's lock."""
    folder = Campaign.open(path).folder
    with folder.locked():
        campaign = Campaign.open(path)  # again, as another process may have written until the lock was taken
        manifest = campaign.manifest
        objects = Objects.take_from(settings)
        brief = campaign.brief(**settings)
        dataset = manifest.dataset(brief, objects.data)
        present = Manifest.of(brief, dataset, manifest.agent)

        changes = list(manifest.differences(present))
        if not changes and not campaign.result and manifest.revision < present.revision:
            # A rule has changed. If that moves any score, going on would mix two rules.
            changes = list(itertools.islice(Recomputation(campaign, brief, dataset).check_ledger(), 1))
        if changes:
            raise ChangedError(f"{path} cannot resume: {'; '.join(manifest.add_changed_rules(changes))}")
        if campaign.result:
            if brief.budget != manifest.brief.budget:
                raise StorageError(f"{path} has finished and opened its test split, so it cannot go further")
            yield campaign, None
            return

        search = search_of(brief, dataset, objects, folder.path, manifest.agent.effort)
        search.evaluator.source.uses = manifest.agent.uses  # an old campaign may be older than guards
        agent = manifest.agent.model_copy(update={"name": search.evaluator.source.name})
        manifest = manifest.model_copy(
            update={"brief": brief, "format": present.format, "agent": agent, "plugins": present.plugins}
        )
        manifest.save(folder.manifest)
        campaign = dataclasses.replace(campaign, manifest=manifest)
        _attach(search, campaign)
        yield campaign, search


@dataclasses.dataclass(frozen=True)
class Objects:
    """The settings that were passed as Python objects, which a brief cannot store."""

    data: Data = None
    agent: AgentLike | None = None
    factory: FactoryLike | None = None
    reward: TrainingReward | None = None

    @classmethod
    def take_from(cls, settings: dict[str, Any]) -> Objects:
        """Take the objects out of ``settings``, and leave there what the brief keeps of each, such as its name."""
        objects: dict[str, Any] = {}
        data = settings.get("data")
        if isinstance(data, Synthetic):
            settings["synthetic"] = dataclasses.asdict(settings.pop("data"))
        elif not _is_paths(data):
            objects["data"] = settings.pop("data")
        for role in ("agent", "factory"):
            given = settings.get(role)
            if isinstance(given, os.PathLike):
                settings[role] = str(given)
            elif not isinstance(given, str | None):
                objects[role], settings[role] = instance_of(given, role)
        given_reward = settings.get("training_reward")
        reward = None if isinstance(given_reward, str) else reward_of(given_reward)
        if reward:
            objects["reward"] = reward
            settings["training_reward"] = reward.label
        return cls(**objects)


def _is_paths(data: Any) -> bool:
    parts = data if isinstance(data, list | tuple) else [data]
    return all(isinstance(part, str | os.PathLike | None) for part in parts)


def brief_with_agent_defaults(base: BriefLike, settings: dict[str, Any]) -> Brief:
    """Make the brief, with what its agent brings: a saved one's harness and task unless given, or a rule's guards."""
    brief = merge_brief(base, settings)
    zips = zip_files(brief.agent)
    if zips and "harness" not in brief.model_fields_set:
        SB3Checkpoint(brief.feature_set, *zips).require_bare()
        return merge_brief(brief, {"harness": BARE})
    if brief.has_saved_agent:
        origin = Registry(brief.feature_set).source(brief.agent).saved[0].origin
        return merge_brief(base, settings, origin)
    if brief.agent == LEAD_KEEPER.name:
        return merge_brief(brief, {"harness": LEAD_KEEPER.harness_for(brief.start)})
    return brief


def fit_brief_to_data(brief: Brief, dataset: Dataset) -> Brief:
    """Fill in the brief's size from the data.

    It refuses a split that is too short, unknown fees, or a feature that fails, before anything is stored or paid for.
    """
    simulators = [Simulator(Market(dataset, split), brief.task) for split in brief.kind.splits]
    first = simulators[0]
    features = brief.feature_set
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
    """Find a brief's agent and Factory, check that the agent can play the start, and make the search.

    Args:
        brief: The campaign's settings.
        dataset: Its data.
        objects: Those that stand for the names in the brief.
        folder: Where language models record their calls.
        effort: The sample sizes of a campaign that has begun.
    """
    goal = brief.goal
    objects = objects or Objects()
    reward = objects.reward or reward_of(brief.training_reward)
    registry = Registry(goal.start.feature_set, brief.budget, brief.llm, folder, reward=reward)
    source = registry.source(objects.agent or brief.agent)
    factory_minutes = None if registry.models_in_use else brief.budget.minutes
    factory = registry.factory(objects.factory or brief.factory, factory_minutes)
    models = registry.models_in_use
    if brief.llm.prompts and not models:
        raise SettingError("prompts are for language models, and neither the agent nor the Factory is one")

    plan = Plan(
        task=brief.task,
        start=goal.start,
        frozen=brief.frozen,
        factory=factory.name,
        test_runs=brief.kind.count_test_runs(brief.task, goal),
        train_steps=brief.kind.train_steps,
        effort=effort,
    )
    meter = models.meter if models else None
    search = assemble_search(brief, dataset, source, source.effort_for(plan), factory, meter)
    search.evaluator.simulator.require_fees()
    require_fit(source, goal.start, search.evaluator.simulator)
    refuse_leak(source.saved, Market(dataset, brief.kind.splits[-1]))
    return search


def _attach(search: Search, campaign: Campaign) -> None:
    """Give a search what its campaign has stored."""
    search.evaluator.yardstick = campaign.manifest.yardstick
    search.evaluator.notebook = Notebook(campaign.folder)
    lineage = campaign.lineage
    if search.meter and lineage and lineage[-1].spend:
        search.meter.restore(lineage[-1].spend)


def _carry_on(campaign: Campaign, search: Search, listener: Listener | None) -> Campaign:
    """Take a campaign whose lock is held from wherever it stands to its end."""
    if listener:
        listener(dataclasses.replace(campaign, lineage=list(campaign.lineage)), search.generations)
    seal = campaign.seal
    if seal is None:
        stopped = run_search(search, campaign.lineage, ledger_writer(campaign, search, listener))
        seal = seal_search(campaign, search, stopped)
    return conclude_and_report(campaign, search, seal)


def ledger_writer(
    campaign: Campaign, search: Search, listener: Listener | None
) -> Callable[[Generation], None]:
    """Make the function that stores a record, which must be the next after the campaign's lineage."""

    def keep(record: Generation) -> None:
        search.evaluator.recorder.flush(campaign.folder.answers(record.generation))
        record.append_to(campaign.folder.ledger)
        if listener:
            listener(dataclasses.replace(campaign, lineage=[*campaign.lineage, record]), search.generations)

    return keep


def seal_search(campaign: Campaign, search: Search, stopped: str) -> Seal:
    """End a search for good, and count the opening of the test split that follows."""
    folder = campaign.folder
    lineage = campaign.lineage
    openings = 0
    if lineage[0].status != Status.VOID:
        openings = note_opening(search.evaluator.dataset, campaign.manifest.id)
    seal = Seal(records=len(lineage), stopped=stopped, test_openings=openings)
    seal.save(folder.seal)
    return seal


def conclude_and_report(campaign: Campaign, search: Search, seal: Seal) -> Campaign:
    """Deliver a sealed search's harness, test it, and write the campaign's last files."""
    from harness_factory.campaign.report.page import write_report  # matplotlib imports slowly

    folder = campaign.folder
    evaluator = search.evaluator

    def keep(policy: Policy) -> None:
        evaluator.save(policy, folder.agents / policy.harness.hash)

    if search.meter:
        search.meter.release()
    evaluator.recorder.runs.clear()  # those of a generation that the budget cut short
    result = conclude(search, campaign.lineage, seal.stopped, keep)
    evaluator.recorder.flush(folder.answers("test"))

    campaign = dataclasses.replace(campaign, seal=seal, result=result)
    if result.harness:
        campaign.harness.save(folder.harness)
    if evaluator.tested:
        write_parquet(evaluator.tested.episodes(), folder.episodes)
        write_parquet(evaluator.tested.fills(), folder.fills)
    write_report(campaign)
    result.save(folder.result)  # last, so that its presence means that all is there
    return campaign
