"""A campaign as its user meets it: the verdict, the delivered policy, the tables and the charts."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from baselines.comparison.details import Details, read_parquet
from baselines.comparison.groups import By, breakdown
from baselines.comparison.rows import BEST_STATIC, START
from harness_factory.campaign.brief import Brief
from harness_factory.campaign.held_out.sweep import check_values
from harness_factory.campaign.recompute import Recomputation, is_same_figure
from harness_factory.campaign.report import text
from harness_factory.campaign.report.summary import summarise
from harness_factory.campaign.results.findings import EVOLVED
from harness_factory.campaign.results.sensitivity import Sensitivity
from harness_factory.campaign.store.contents import ChangedError, FolderContents
from harness_factory.campaign.store.manifest import Manifest
from harness_factory.campaign.varying import find_stored, play_again
from harness_factory.language import Harness
from harness_factory.plugins import features_already_run
from harness_factory.policies.making import load_policy
from harness_factory.policies.policy import Policy
from lob_gym import Dataset, SettingError, display
from lob_gym.data import Data
from lob_gym.errors import StorageError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_POLICY_SETTINGS = ("plugins", "agent", "llm", "budget")


class Campaign(FolderContents):
    """A campaign's settings, generations and result. ``evolve`` returns one, and :meth:`open` reads one.

    Reading it needs no data and runs no plugin.

    Attributes:
        folder: The paths of its files.
        manifest: Its settings, and what it pinned.
        lineage: A record of each generation, from the starting harness on.
        seal: Why the search ended. It is ``None`` until then.
        result: What it found. It is ``None`` until the campaign has finished.
    """

    @property
    def verdict(self) -> str:
        """The verdict of a finished campaign, such as ``improved`` or ``no_evidence``."""
        return self.finished().verdict

    @property
    def harness(self) -> Harness:
        """The delivered harness."""
        result = self.finished()
        if result.harness is None:
            raise StorageError(f"{self.folder.path} delivered no harness: {result.summary}")
        features = features_already_run(self.manifest.plugins.values(), self.manifest.brief.code_files)
        return Harness.parse(result.harness, features)

    def policy(self, **settings: Any) -> Policy:
        """Load the delivered agent. This runs the campaign's plugins.

        Args:
            settings: Those of ``load_policy``. By default it has the campaign's plugins and language-model settings.

        Returns:
            The policy, ready to act.
        """
        plugins = self.brief(plugins=settings.pop("plugins", None)).code_files
        llm = self.manifest.brief.llm.model_dump(exclude={"prompts"})
        return load_policy(self.folder.path, **{"plugins": plugins, "llm": llm, **settings})

    def episodes(self, data: Data = None, plugins: Any = None) -> pl.DataFrame:
        """List every episode of the test split.

        If the folder has not kept them, its stored actions are played again, which reads the data and runs the plugins.

        Args:
            data: Where the data is, if it has moved.
            plugins: Where the plugins are, if they have moved.

        Returns:
            A row for each episode of ``evolved``, ``start`` and ``best static``, as a comparison gives.

        Raises:
            StorageError: If the campaign played no test split.
        """
        self._require_test()
        if self.folder.episodes.exists():
            return read_parquet(self.folder.episodes)
        return self._replay_test(data, plugins).episodes()

    def fills(self, data: Data = None, plugins: Any = None) -> pl.DataFrame:
        """List every fill of :meth:`episodes`.

        Args:
            data: Where the data is, if it has moved.
            plugins: Where the plugins are, if they have moved.

        Returns:
            A row for each fill, the final crossing included.
        """
        self._require_test()
        if self.folder.fills.exists():
            return read_parquet(self.folder.fills)
        return self._replay_test(data, plugins).fills()

    def breakdown(
        self, by: By = "hour", agent: str | None = EVOLVED, bins: int = 3, against: str = BEST_STATIC
    ) -> pl.DataFrame:
        """Show where the delivered harness loses on the test split.

        Args:
            by: A column of :meth:`episodes`, a polars expression, or several.
            agent: ``evolved``, ``start``, or ``None`` for both.
            bins: How many groups a column of fractions is cut into.
            against: ``start``, in the best static policy's place.

        Returns:
            A row for each group, with the cost less the other's and a 95% margin.
        """
        return breakdown(self.episodes(), by, agent, bins, against)

    def sensitivity(self, data: Data = None, **settings: Any) -> pl.DataFrame:
        """Give the delivered policy's saving at other latencies and fees, on the test split's episodes.

        One setting changes at a time. The policy stays as it is, and the best static policy is chosen again at each
        value. A campaign with a saving has stored the usual values. Any others are played now, which reads the data
        and runs the plugins. The figures describe that one policy: test on later data whatever you choose by them.

        Args:
            data: Where the data is, if it has moved.
            settings: Lists of values for any of ``latency`` and ``feed_latency``, in seconds, and ``maker_fee``,
                ``taker_fee``, ``maker_fee_bps`` and ``taker_fee_bps``. Without any, the usual values of each are
                given. The other settings are those of :meth:`policy`. A language model is asked again only if it is
                given a ``budget``.

        Returns:
            A row for each setting and value, with ``saving_bps``, its 95% ``margin_bps``, its one-sided ``p``, the
            policy's ``cost_bps``, the ``static`` policy there, and whether the value is the task's own (``as_given``).

        Raises:
            SettingError: If a value is not allowed, or a language model would have to be asked without a budget.
            StorageError: If the campaign played no test split, or its data has changed.
        """
        return self.find_sensitivity(data, **settings).frame()

    def find_sensitivity(self, data: Data = None, **settings: Any) -> Sensitivity:
        """Do as :meth:`sensitivity` does, for a table, a chart or sentences.

        Args:
            data: As for :meth:`sensitivity`.
            settings: As for :meth:`sensitivity`.

        Returns:
            The points, from which the frame is made.
        """
        self._require_test()
        given = {name: value for name, value in settings.items() if value is not None}
        of_policy = {name: given.pop(name) for name in _POLICY_SETTINGS if name in given}
        values = check_values(given)
        stored = find_stored(self, values)
        if stored:
            return stored

        is_language_model = "decide" in self.manifest.agent.uses  # no other agent deliberates
        if is_language_model and not of_policy.get("budget"):
            stored = self.finished().sensitivity
            if stored and not values:
                return stored
            raise SettingError(
                f"{self.manifest.agent.name} would be asked again for each latency, so give it a budget: "
                'budget={"dollars": 5}, or --max-dollars or --max-calls'
            )
        dataset = self._open_data(self.brief(plugins=of_policy.get("plugins")), data)
        return play_again(self, dataset, self.policy(**of_policy), values)

    def _open_data(self, brief: Brief, data: Data) -> Dataset:
        """Open the campaign's data, and refuse any that is not as it was pinned."""
        manifest = self.manifest
        dataset = manifest.dataset(brief, data)
        changes = list(manifest.differences(Manifest.of(brief, dataset, manifest.agent)))
        if changes:
            raise ChangedError(
                f"{self.folder.path} needs its own data, as data= or --data: {'; '.join(changes)}"
            )
        return dataset

    def _require_test(self) -> None:
        if self.manifest.brief.classic:
            raise StorageError(
                f"{self.folder.path} is a classic campaign, which has no test split to give as tables. Each "
                "generation played one episode: its score in `lineage` has the cost and the actions"
            )
        if not self.finished().test.episodes:
            raise StorageError(f"{self.folder.path} played no test split: its verdict is {self.verdict}")

    def _replay_test(self, data: Data, plugins: Any) -> Details:
        """Play the stored actions again, and warn if they come to other costs than the result has."""
        manifest = self.manifest
        brief = self.brief(plugins=plugins)
        result = self.finished()
        dataset = self._open_data(brief, data)
        delivered = Harness.parse(result.harness or "", brief.feature_set)
        details = Recomputation(self, brief, dataset).replay_test(delivered)

        costs_bps = dict(details.episodes().group_by("agent").agg(pl.mean("cost_bps")).rows())
        stored_bps = {
            EVOLVED: result.test.evolved_bps,
            START: result.test.start_bps,
            BEST_STATIC: result.test.best_static_bps,
        }
        moved = [
            f"{name} cost {cost:.4f} bps in the result, and comes to {costs_bps[name]:.4f} in these rows"
            for name, cost in stored_bps.items()
            if cost is not None and not is_same_figure(cost, costs_bps[name])
        ]
        if moved:
            warnings.warn("; ".join(manifest.add_changed_rules(moved)), stacklevel=3)
        return details

    def notes(self) -> list[str]:
        """List what a reader needs in order to weigh the verdict.

        Returns:
            A sentence or two on each of the data, the agent, the test's power and so on.
        """
        return list(text.note_lines(self))

    def explain(self) -> str:
        """Describe the campaign, as ``lob-gym explain`` does.

        Returns:
            Each generation with its hypothesis, and then the tables and the verdict.
        """
        lineage = text.lineage_lines(self, hypotheses=True)
        return text.as_text([*lineage, "", *text.outcome_lines(self, in_full=True)])

    def __repr__(self) -> str:
        state = f"verdict {self.result.verdict}" if self.result else "not finished"
        return f"Campaign({str(self.folder.path)!r}, {max(len(self.lineage) - 1, 0)} generations, {state})"

    def _repr_html_(self) -> str:
        result = self.result
        if result is None:
            return display.card(repr(self))
        return display.card(
            f"Campaign {self.folder.path}. Verdict: {result.verdict}",
            *(f"{label}: {words}" for label, words in summarise(self).lines()),
            display.code(result.harness) if result.harness else "",
            *(table.html() for table in result.tables()),
            display.small_print([result.summary, *self.notes()]),
        )

    def plot(self, chart: Literal["search", "test", "actions", "regret", "sensitivity"] = "search") -> Figure:
        """Draw one of the campaign's charts.

        Args:
            chart: ``search`` is the cost by generation. The others are of the test split: ``test`` sets each harness
                against the best static policy, ``actions`` is what the agent plays, ``regret`` is by market state,
                and ``sensitivity`` is the saving against latency and fees.

        Returns:
            A matplotlib figure.

        Raises:
            StorageError: If the campaign has no figures for that chart.
        """
        from harness_factory.campaign.report import charts  # matplotlib imports slowly

        if chart == "search":
            figure = charts.draw_search(self)
        elif chart == "test":
            figure = charts.draw_test(self.finished(), self.manifest.brief.task)
        elif chart == "actions":
            explanation = self.finished().explanation
            figure = charts.draw_actions(explanation, self.manifest.brief.task.kind) if explanation else None
        elif chart == "regret":
            figure = charts.draw_regret(self.finished())
        elif chart == "sensitivity":
            figure = charts.draw_sensitivity(self.find_sensitivity())
        else:
            raise SettingError(f"chart is {chart!r}; it must be search, test, actions, regret or sensitivity")
        if figure is None:
            raise StorageError(f"{self.folder.path} holds no figures for the {chart} chart")
        return figure
