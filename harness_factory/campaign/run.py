"""Start or resume a campaign, and see it through to its result."""

from __future__ import annotations

import dataclasses
import datetime
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from harness_factory.campaign import ledger
from harness_factory.campaign.answers import Recording
from harness_factory.campaign.brief import Brief, make_brief
from harness_factory.campaign.folder import Campaign, Folder, Seal, run_path, store, unused_path
from harness_factory.campaign.gate import OpenGate, StandardErrorGate
from harness_factory.campaign.loop import Search
from harness_factory.campaign.manifest import PinnedAgent, pin
from harness_factory.campaign.protocols import CampaignAgent, Factory
from harness_factory.campaign.records import Record, Result, Status, incumbent_of
from harness_factory.campaign.roles import Roles, cast
from harness_factory.campaign.trials import Classic, HeldOut
from harness_factory.campaign.verdict import describe_classic, open_test
from harness_factory.language import Harness
from lob_gym import Dataset, Market, Simulator, Synthetic
from lob_gym.evaluation import Agent
from lob_gym.evaluation.openings import note_opening
from lob_gym.sim.features import BUILT_IN, FEATURES

Listener: TypeAlias = Callable[[Campaign, int], None]
"""Hears the campaign when it starts and after each generation, with the most generations that it may run."""


def evolve(
    brief: Brief | str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    listener: Listener | None = None,
    **settings: Any,
) -> Campaign:
    """Run a campaign in a new folder: ``out``, or one under ``runs``.

    ``settings`` are a brief's keys, and override it. ``data`` may also be tapes or a dataset, and ``agent``
    and ``factory`` objects of your own; such a campaign must be given them again to resume.
    """
    given = Given.taken_from(settings)
    brief = make_brief(brief, **settings)
    if out is not None:
        Folder(out).require_empty()
    require_playable(brief, dataset := brief.dataset(given.data))
    folder = Folder(out if out is not None else new_folder(dataset))
    roles = given.roles(brief, folder.path)
    manifest = pin(brief, dataset, PinnedAgent.of(roles.agent))
    search = search_of(brief, dataset, dataclasses.replace(roles, agent=Recording(roles.agent)))
    folder.path.mkdir(parents=True, exist_ok=True)
    with folder.locked():
        folder.require_empty()
        store(folder.manifest, manifest)
        return _carry_on(Campaign.open(folder.path), search, listener)


def resume(path: str | os.PathLike[str], *, listener: Listener | None = None, **settings: Any) -> Campaign:
    """Finish a campaign as if it had never stopped. Only its budget, and where its files are, may change."""
    with (folder := Campaign.open(path).folder).locked():
        campaign, given = Campaign.open(path), Given.taken_from(settings)
        brief, manifest = campaign.brief(**settings), campaign.manifest
        dataset = brief.dataset(given.data, manifest.days)
        if changes := list(manifest.differences(pin(brief, dataset, manifest.agent))):
            raise ledger.CampaignError(f"{path} cannot resume: {'; '.join(changes)}")
        if campaign.result:
            if brief.budget != campaign.brief(plugins=brief.plugins).budget:
                raise ledger.CampaignError(
                    f"{path} has finished and opened its test split, so it cannot go further"
                )
            return campaign
        roles = given.roles(brief, folder.path)
        agent = Recording(roles.agent)
        # Other episodes would not pair with those already scored.
        agent.effort = dataclasses.replace(manifest.agent.effort, generations=agent.effort.generations)
        search = search_of(brief, dataset, dataclasses.replace(roles, agent=agent))
        store(
            folder.manifest, manifest := manifest.model_copy(update={"brief": brief.model_dump(mode="json")})
        )
        ledger.drop_cut_off_line(folder.ledger)
        return _carry_on(dataclasses.replace(campaign, manifest=manifest), search, listener)


def require_playable(brief: Brief, dataset: Dataset) -> None:
    """Refuse a split that is too short, or a feature that fails, before anything is stored or paid for."""
    first, *_ = [Simulator(Market(dataset, split), brief.task) for split in brief.splits]
    for name in FEATURES.keys() - BUILT_IN:
        FEATURES[name].column(first.market.tapes[0], brief.start.lookback)


def search_of(brief: Brief, dataset: Dataset, roles: Roles) -> Search:
    kind = Classic if brief.classic else HeldOut
    gate = OpenGate() if brief.classic else StandardErrorGate(brief.limits)
    trial = kind(dataset, brief.task, roles.agent, brief.seed)
    return Search(brief, trial, roles.agent, roles.factory, gate, roles.meter)


def conclude(
    search: Search, lineage: list[Record], stopped: str, agent_for: Callable[[Harness], Agent]
) -> Result:
    """The result of a finished search. This is the only place where the test split is played."""
    trial, brief = search.trial, search.brief
    fields: dict[str, Any]
    if lineage[0].status == Status.VOID:
        summary = f"The starting harness failed its audit, so nothing was scored: {lineage[0].leak}."
        fields = {"verdict": "void", "summary": summary, "harness": None}
    else:
        best = Harness.parse(incumbent_of(lineage).text or "")
        fields = {"harness": best.text, "hash": best.hash}
        if isinstance(trial, HeldOut):
            fields |= open_test(brief, trial, lineage, agent_for(best), agent_for(brief.start))
        elif isinstance(trial, Classic):
            fields |= describe_classic(trial, lineage)
    return Result(
        data=Market(trial.simulator.market.dataset, "all").label,
        terms=trial.simulator.terms,
        agent=search.agent.name,
        factory=search.factory.name,
        full_information=search.agent.full_information,
        stopped=stopped,
        spend=search.meter and search.meter.spend,
        **fields,
    )


def _carry_on(campaign: Campaign, search: Search, listener: Listener | None) -> Campaign:
    from harness_factory.campaign.report import write_report
    from harness_factory.campaign.tensorboard import write_tensorboard

    folder, lineage, seal = campaign.folder, campaign.lineage, campaign.seal
    recording = search.agent
    assert isinstance(recording, Recording)
    if search.meter and lineage and lineage[-1].spend:
        search.meter.restore(lineage[-1].spend)

    def tell(*new: Record) -> None:
        if listener:
            listener(dataclasses.replace(campaign, lineage=[*lineage, *new]), search.generations)

    def keep(record: Record) -> None:
        recording.flush(folder.answers(record.generation))
        ledger.append(folder.ledger, record)
        tell(record)

    tell()
    if seal is None:
        stopped = search.run(lineage, keep)
        void = lineage[0].status == Status.VOID
        openings = 0 if void else note_opening(search.trial.simulator.market.dataset, campaign.manifest.id)
        store(folder.seal, seal := Seal(records=len(lineage), stopped=stopped, test_openings=openings))
    if search.meter:
        search.meter.release()

    def stored_agent(harness: Harness) -> Agent:
        agent = search.trial.prepared(harness, lineage)
        (folder.agents / harness.hash).mkdir(parents=True, exist_ok=True)
        search.agent.save(agent, harness, folder.agents / harness.hash)
        return agent

    recording.answers.clear()  # of a generation that the budget cut short
    result = conclude(search, lineage, seal.stopped, stored_agent)
    recording.flush(folder.answers("test"))
    campaign = dataclasses.replace(campaign, seal=seal, result=result)
    if result.harness:
        campaign.harness.save(folder.harness)
        if search.trial.classic:
            stored_agent(campaign.harness)
    write_report(campaign)
    write_tensorboard(campaign)
    store(folder.result, result)  # last, so that its presence means that all is there
    return campaign


def new_folder(dataset: Dataset) -> Path:
    return unused_path(run_path(dataset, f"{datetime.datetime.now():%Y%m%d-%H%M%S}"))


@dataclasses.dataclass(frozen=True)
class Given:
    """The settings that a brief cannot store."""

    data: Any
    agent: CampaignAgent | None
    factory: Factory | None

    @classmethod
    def taken_from(cls, settings: dict[str, Any]) -> Given:
        if isinstance(settings.get("data"), Synthetic):
            settings["synthetic"] = dataclasses.asdict(settings.pop("data"))
        data = settings.get("data")
        items = data if isinstance(data, list | tuple) else [data]
        plain = all(isinstance(item, str | os.PathLike | None) for item in items)
        found = {}
        for role in ("agent", "factory"):
            if not isinstance(settings.get(role), str | None):
                found[role], settings[role] = settings[role], settings[role].name
        return cls(None if plain else settings.pop("data"), found.get("agent"), found.get("factory"))

    def roles(self, brief: Brief, folder: Path | None) -> Roles:
        stand_ins = {"agent": self.agent and "learner", "factory": self.factory and "evidence"}
        named = cast(
            brief.model_copy(update={role: name for role, name in stand_ins.items() if name}), folder
        )
        return Roles(self.agent or named.agent, self.factory or named.factory, named.meter)
