"""The open search: a campaign in which you, a script or a language model is the Factory."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from harness_factory.campaign.brief import BriefLike
from harness_factory.campaign.campaign import Campaign
from harness_factory.campaign.held_out.gated_search import GatedSearch
from harness_factory.campaign.held_out.operations import SearchOperations
from harness_factory.campaign.run import (
    Objects,
    begun,
    brief_with_agent_defaults,
    conclude_and_report,
    ledger_writer,
    reopened,
    seal_search,
)
from harness_factory.campaign.search.loop import Search
from harness_factory.campaign.store.folder import Folder
from harness_factory.factories.experience import Experience
from harness_factory.factories.lineage import Generation
from harness_factory.factories.operations import Driver
from harness_factory.factories.proposal import NoFactory
from harness_factory.factories.query_results import EpisodeTraces, GainTable, Occasion
from harness_factory.factories.scoreboard import Scoreboard
from harness_factory.language.drafts import Change
from harness_factory.registry import FactoryLike, Registry
from lob_gym import SettingError
from lob_gym.errors import StorageError

_CLASSIC = "a classic campaign takes one mutation after each episode, so it has no open search"
_FINISHED = "its proposer finished it"


def open_search(
    brief: BriefLike = None, *, out: str | os.PathLike[str] | None = None, **settings: Any
) -> OpenSearch:
    """Begin a campaign whose harnesses you submit yourself, or reopen one that has not finished.

    Args:
        brief: A TOML file of settings, for a new search.
        out: A new folder, or that of the search to reopen. By default, a new one under ``runs``.
        settings: As for :func:`evolve`. To reopen, none is needed but objects of your own; any other must be as it
            was, but for the budget and the places of files.

    Returns:
        The search, in which the starting harness has been scored as generation 0.

    Raises:
        SettingError: If a setting is not allowed, or the test split is too short for a verdict.
        StorageError: If ``out`` holds something else, or a search that has finished or whose data has changed.

    Example:
        >>> import tempfile
        >>> from harness_factory import open_search
        >>> from lob_gym import Synthetic
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     search = open_search(data=Synthetic(seconds=6000), agent="constant:JOIN", out=folder)
        ...     generation = search.submit("add_guard WHEN TIME_LEFT < ? THEN CROSS", "Do not wait too long.")
        >>> generation.mutation.kind, generation.tuned[0].draft
        ('add_guard', 'WHEN TIME_LEFT < ? THEN CROSS')
    """
    if out is not None and Folder(out).manifest.exists():
        if brief is not None:
            raise SettingError(f"{out} holds a search, which has its brief: reopen it with out= alone")
        with reopened(out, settings) as (campaign, search):
            if search is None:
                raise StorageError(f"{out} has finished and opened its test split, so it cannot go further")
            return OpenSearch(campaign, search)

    objects = Objects.take_from(settings)
    checked = brief_with_agent_defaults(brief, settings)
    if "factory" not in checked.model_fields_set:
        checked = checked.model_copy(update={"factory": NoFactory.name})
    if checked.classic:
        raise SettingError(_CLASSIC)
    with begun(checked.checked(), out, objects) as (campaign, search):
        return OpenSearch(campaign, search)


class OpenSearch:
    """A campaign that is under way. :func:`open_search` makes one.

    Each operation takes the folder's lock and stores what it did, so several processes may take turns. None but
    :meth:`finish` reads the test split.

    Args:
        campaign: What its folder holds.
        search: What scores and judges its harnesses.

    Attributes:
        path: The campaign's folder.
    """

    def __init__(self, campaign: Campaign, search: Search) -> None:
        if not isinstance(search, GatedSearch):
            raise SettingError(_CLASSIC)
        self.path = campaign.folder.path
        self._campaign = campaign
        self._search = search
        self._operations = SearchOperations(search, campaign.lineage, ledger_writer(campaign, search, None))
        self._operations.score_start()

    def __repr__(self) -> str:
        return f"OpenSearch({str(self.path)!r}, {len(self.lineage) - 1} generations)"

    @property
    def lineage(self) -> list[Generation]:
        """A record of each generation, as of the latest operation."""
        return list(self._campaign.lineage)

    def submit(self, text: Change, hypothesis: str = "", parent: int | None = None) -> Generation:
        """Score a harness, forward in time, after tuning each threshold that is written as ``?``.

        The numbers are tuned together, for each fold on the data before it. Those that were tuned for the parent are
        tuned again with them. The ledger records the change as typed mutations of the parent.

        Args:
            text: A whole harness; or mutations, as a list or a line each, such as
                ``insert_guard 1 WHEN MID_FORECAST > ? THEN CROSS``.
            hypothesis: Why it should help, in a sentence.
            parent: The number of any generation that was scored. By default, the best so far.

        Returns:
            The new generation's record. A harness that has been scored before costs nothing, and gives that record.

        Raises:
            HarnessError: If the harness is not legal, breaks the brief, or has a guard that never fires. This costs
                no generation.
            BudgetExhaustedError: If no generation is left.
        """
        with self._turn():
            return self._operations.submit(text, hypothesis, parent)

    def scoreboard(self) -> Scoreboard:
        """Say where the search stands.

        Returns:
            The best static policy, the reference policy ``forecast``, the margins for promotion and delivery, and how
            each candidate did. Print it, or read its fields.
        """
        with self._turn():
            return self._operations.scoreboard()

    def gains(
        self,
        operand: str,
        action: str = "CROSS",
        generation: int | None = None,
        *,
        where: str = "",
        at: Occasion = "events",
    ) -> GainTable:
        """Find where an action pays. This costs no generation, and is logged.

        In states from before the test split, the action is played once, in place of the guards and of the agent's
        usual action. Those play the rest of the episode.

        Args:
            operand: Anything that a guard can read, such as ``IMBALANCE`` or ``DECAY(SAME.TRADED, 0.5s)``.
            action: Such as ``CROSS``, ``BEHIND_1`` or ``CANCEL``. For a parent order, such as ``CROSS SLICE``.
            generation: The one whose guards are played. By default, the best so far.
            where: Conditions as a guard writes them, such as ``TIME_LEFT < 0.3``. Only states that meet them count.
            at: ``events`` for the states that a guard meets, or ``decisions`` for those in which the agent is asked.

        Returns:
            The action's mean gain in each bin of the operand. The bins at each end hold 0.3% of the states.
        """
        with self._turn():
            return self._operations.gains(operand, action, generation, where=where, at=at)

    def episodes(self, generation: int | None = None, count: int = 3) -> EpisodeTraces:
        """Read whole episodes from before the test split. This costs no generation, and is logged.

        Args:
            generation: The one that plays them. By default, the best so far.
            count: How many, up to 20. They run from where it gained over its parent to where it lost.

        Returns:
            The episodes, with each decision, each firing of a guard, and each fill.
        """
        with self._turn():
            return self._operations.episodes(generation, count)

    def experience(self) -> Experience:
        """Gather what a Factory of one mutation at a time would read.

        Returns:
            The lineage, the brief's aims, and what may be changed.
        """
        with self._turn():
            return self._operations.experience()

    def run(self, factory: FactoryLike | Driver = "evidence") -> str:
        """Let a Factory propose until it stops. The search stays open.

        Args:
            factory: A name or an object, as for :func:`evolve`. A language model must be the one that the search was
                opened with, which holds its budget.

        Returns:
            Why it stopped.
        """
        brief = self._search.brief
        given: Any = factory
        if isinstance(given, str) and given == brief.factory:
            chosen = self._search.factory
        else:
            registry = Registry(brief.feature_set)
            chosen = registry.factory(given)
            if registry.models_in_use:
                raise SettingError(
                    "a language model needs a budget and a folder: name it as factory= when opening"
                )
        with self._turn():
            return self._operations.run(chosen)

    def finish(self) -> Campaign:
        """Deliver the harness that the scoreboard names, and open the test split, once. The search then ends.

        Returns:
            The finished campaign.
        """
        with self._campaign.folder.locked():
            stored = self._catch_up()
            if stored.result:
                return stored
            seal = stored.seal or seal_search(self._campaign, self._search, _FINISHED)
            return conclude_and_report(dataclasses.replace(self._campaign, seal=seal), self._search, seal)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._campaign.folder.locked():
            if self._catch_up().seal:
                raise StorageError(f"{self.path} has opened its test split, so its search cannot go further")
            yield

    def _catch_up(self) -> Campaign:
        """Take in what other processes have stored."""
        stored = Campaign.open(self.path)
        if stored.manifest.id != self._campaign.manifest.id:
            raise StorageError(f"{self.path} now holds another campaign")
        self._campaign.lineage[:] = stored.lineage
        self._search.evaluator.recorder.runs.clear()  # those of an operation that was interrupted
        return stored
