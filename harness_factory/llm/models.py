"""The language models of one run, under one budget."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from harness_factory.budget import Budget, Spend
from harness_factory.language import Harness
from harness_factory.llm.agent import LLMAgent
from harness_factory.llm.backends import Backend, make_backend
from harness_factory.llm.backends.python_call import FunctionBackend
from harness_factory.llm.backends.served import ServedBackend
from harness_factory.llm.client import LIKELY_REPLY_TOKENS, LanguageModel, RunState
from harness_factory.llm.factory import LLMFactory
from harness_factory.llm.function import ModelFunction
from harness_factory.llm.meter import Meter, Use, measure_call
from harness_factory.llm.prices import Price
from harness_factory.llm.procedures import PROCEDURES
from harness_factory.llm.settings import LLMSettings
from harness_factory.llm.store import Journal
from harness_factory.llm.tool_factory import ToolFactory
from lob_gym import SettingError, Task
from lob_gym.storage import settings_of

MOST_STARTS = 5_000
"""The most start times to play, however large the budget. Within a day, more would overlap too much to add anything."""

# These guesses only size a run before its first call. The meter counts what is really used.
_RULES_TOKENS = 700
_QUANTITY_RULES_TOKENS = 250
_TOKENS_PER_SLOT = 8
_LOCAL_CALL_SECONDS = 3.0
_SERVED_CALL_SECONDS = 1.0


class Models:
    """Makes agents from language models, which all draw on one budget.

    A model is named ``"openai:MODEL"``, ``"anthropic:MODEL"`` or ``"local:HUB_ID"``, or is made from a function by
    :func:`~harness_factory.language_model`.

    Args:
        settings: How the models are reached, with the keys of a brief's ``[llm]`` table.
        budget: Its calls, tokens, dollars and minutes apply. If it limits none of the first three, there are default
            caps of 2,000 calls and 10 dollars.
        folder: Where to record every call, in ``llm/calls.jsonl``. By default no record is written.

    Attributes:
        settings: The settings, checked.
        budget: The budget, checked.
        meter: It counts the calls against the budget.

    Example:
        >>> from harness_factory import Harness, language_model
        >>> from harness_factory.llm.models import Models
        >>> from lob_gym import Market, Simulator, Synthetic
        >>> from lob_gym.evaluation import Arena, spread_episodes
        >>> models = Models(budget={"calls": 10})
        >>> agent = models.agent(language_model(lambda messages, schema: "JOIN", "joiner"), Harness())
        >>> simulator = Simulator(Market(Synthetic(seconds=600)))
        >>> run = Arena(simulator, Harness().compile()).run(agent, spread_episodes(simulator, 1))
        >>> run.actions.tolist(), models.spend.calls
        ([[0], [0]], 2)
    """

    def __init__(
        self,
        settings: LLMSettings | Mapping[str, Any] | None = None,
        budget: Budget | Mapping[str, Any] | None = None,
        folder: str | os.PathLike[str] | None = None,
    ) -> None:
        self.settings = LLMSettings.of(settings)
        self.budget = settings_of(Budget, budget, "budget")
        journal = Journal(None if folder is None else Path(folder))
        self.meter = Meter(self.budget, journal)
        self._run = RunState(self.settings, self.meter, journal)
        self._models: dict[str, LanguageModel] = {}

    @property
    def spend(self) -> Spend:
        """What counts against the budget, replies from the cache included."""
        return self.meter.spend

    @property
    def paid(self) -> Spend:
        """The total of the calls that really went to a model."""
        return self._run.paid.spend

    def record_in(self, folder: Path) -> None:
        """Record the calls from now on.

        Args:
            folder: A folder that holds no record of calls yet.
        """
        self._run.journal.folder = folder

    def agent(
        self, spec: str | ModelFunction, harness: Harness, prompts: Mapping[str, str] | None = None
    ) -> LLMAgent:
        """Make an agent from a model.

        Args:
            spec: The model's name, or a function made by ``language_model``.
            harness: It says how the agent deliberates. Play the agent through the same harness.
            prompts: The text of your own templates, by name. By default they are those of the settings.

        Returns:
            The agent.

        Raises:
            SettingError: As for :meth:`model`.
        """
        model = self.model(spec)
        likely_use = self.decision_use(model.name, harness)
        return LLMAgent(model, harness, likely_use, model.prompts if prompts is None else prompts)

    def factory(self, given: str | ModelFunction, minutes: float | None = None) -> LLMFactory:
        """Make a Factory from a model.

        Args:
            given: The model's name, or a function made by ``language_model``.
            minutes: The time on the clock after which it ends the search.

        Returns:
            One that calls the search's tools, or one that makes a mutation in each generation.

        Raises:
            SettingError: As for :meth:`model`, or if the settings ask for tools where there can be none.
        """
        model = self.model(given)
        prompts = self.settings.prompts
        uses_tools = self.settings.tools
        if uses_tools is None:
            is_served = isinstance(model.backend, ServedBackend)
            uses_tools = is_served and not prompts.keys() & {"factory", "experience"}
        if not uses_tools:
            if "search" in prompts:
                raise SettingError(
                    "the prompt search is for a Factory that calls tools, and this one will not"
                )
            return LLMFactory(model, minutes)
        if model.backend.url is None:
            raise SettingError("llm.tools: a local: model makes one mutation at a time")
        return ToolFactory(model, self._run, minutes)

    def model(self, given: str | ModelFunction) -> LanguageModel:
        """Get a model, and add it to the run if it is new. Nothing is loaded or sent until it is first asked.

        Args:
            given: The model's name, or a function made by ``language_model``.

        Returns:
            The run's one instance of that model.

        Raises:
            SettingError: If the name is of no model, two functions have one name, a cap in dollars meets an unknown
                price, or two providers would share one base URL.
        """
        if isinstance(given, str):
            if given not in self._models:
                self._add_model(given, make_backend(given, self.settings))
            return self._models[given]

        backend = FunctionBackend(given)
        if given.name not in self._models:
            self._add_model(given.name, backend)
        elif self._models[given.name].backend.identity != backend.identity:
            raise SettingError(f"two different functions are named {given.name}")
        return self._models[given.name]

    def _add_model(self, spec: str, backend: Backend) -> None:
        provider, _, model_name = spec.partition(":")
        price = Price(model_name, backend.url, self.settings.prices.get(spec))
        if self.budget.dollars is not None and not price.known:
            raise SettingError(
                f"the price of {spec} at {backend.url} is unknown, so a cap in dollars cannot hold. Cap calls "
                f'or tokens, or state it in a brief: [llm.prices] "{spec}" = [IN, OUT], for a million tokens'
            )
        at_same_url = [name for name, model in self._models.items() if model.backend.url == backend.url]
        if self.settings.base_url and any(name.partition(":")[0] != provider for name in at_same_url):
            raise SettingError(
                "one base URL would be sent both providers' keys: leave it out, and set OPENAI_BASE_URL "
                "or ANTHROPIC_BASE_URL"
            )
        self._models[spec] = LanguageModel(spec, backend, price, self._run)

    def affordable_starts(self, harness: Harness, task: Task, runs: int = 1) -> int:
        """Work out how many start times fit what is left of the budget. Each has two episodes, a buy and a sell.

        Args:
            harness: The harness that will be played.
            task: The task that will be played.
            runs: How many times each episode will be played.

        Returns:
            The number, at most 5,000. It is exact for a cap on calls, and otherwise a guess from the dearest model
            that has been named so far.
        """
        uses = [self.decision_use(spec, harness) for spec in self._models or [None]]
        start_use = 2 * runs * task.decisions * np.max(uses, axis=0)
        return int(min(self.meter.room_for(start_use), MOST_STARTS))

    def decision_use(self, spec: str | None, harness: Harness) -> Use:
        """Guess what one decision will use.

        Args:
            spec: The model's name. One that has not been named to :meth:`model` or :meth:`agent` has no price.
            harness: It decides the number of calls and the length of their prompts.

        Returns:
            An array of calls, tokens, dollars and minutes.
        """
        view = harness.compile()
        steps = len(PROCEDURES[harness.decide])
        earlier_reply_tokens = LIKELY_REPLY_TOKENS * (steps - 1)
        input_tokens = _RULES_TOKENS + _TOKENS_PER_SLOT * len(view.shown) + earlier_reply_tokens
        if view.kind.quantities:
            input_tokens += _QUANTITY_RULES_TOKENS
        return steps * self.call_use(spec, input_tokens)

    def call_use(self, spec: str | None, input_tokens: int) -> Use:
        """Guess what one call will use.

        Args:
            spec: The model's name. One that has not been named to :meth:`model` or :meth:`agent` has no price.
            input_tokens: The length of the prompt.

        Returns:
            An array of calls, tokens, dollars and minutes.
        """
        if spec is None or spec not in self._models:
            return measure_call(input_tokens + LIKELY_REPLY_TOKENS, None, _SERVED_CALL_SECONDS)
        model = self._models[spec]
        seconds = _SERVED_CALL_SECONDS if model.backend.url else _LOCAL_CALL_SECONDS
        return model.measure_call(input_tokens, LIKELY_REPLY_TOKENS, seconds)
