"""A language model as a trading agent."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from baselines.typical_outcomes import TypicalOutcome
from harness_factory.language import Harness
from harness_factory.llm.backends import Request
from harness_factory.llm.client import LanguageModel, Purpose
from harness_factory.llm.meter import Use
from harness_factory.llm.procedures import PROCEDURES, make_reply_shape, read_action
from harness_factory.llm.prompting import instruction_text, name_choices, observation_text, rules_text
from harness_factory.llm.reading import quote_start
from harness_factory.llm.store import ExpectedUse
from lob_gym.evaluation import NO_ACTION, Context
from lob_gym.evaluation.agent import rowwise


@rowwise
class LLMAgent:
    """An agent that asks a language model for each action. ``Models.agent`` makes one.

    It deliberates as its harness says, about the slots and actions of the context's view. It keeps no memory.

    Args:
        model: The model to ask.
        harness: Its ``decide`` gives the steps of each decision, and the calls are recorded under its hash.
        likely_use: What one decision is expected to use of the budget.
        prompts: The user's own templates, by name.

    Attributes:
        typical_outcomes: How each price did on earlier data, by name. The prompt gives these, if there are any.
        thinking_seconds: For each row of the latest ``act``, how long its replies took when they were first made.
        bad_replies: How many decisions became the fallback, by cause.
        bad_sample: The start of the latest bad reply, quoted.
    """

    def __init__(
        self, model: LanguageModel, harness: Harness, likely_use: Use, prompts: Mapping[str, str]
    ) -> None:
        self.name = model.name
        self.harness = harness
        self.prompts = prompts
        self.typical_outcomes: Mapping[str, TypicalOutcome] = {}
        self.thinking_seconds: NDArray[np.float64] = np.zeros(0)
        self.bad_replies: Counter[str] = Counter()
        self.bad_sample = ""
        self._model = model
        self._steps = PROCEDURES[harness.decide]
        calls, tokens, dollars, _ = likely_use.tolist()
        self._expected_use = ExpectedUse(calls, tokens, dollars)

    def prompt(self, observation: NDArray[np.float32], context: Context) -> str:
        """Write out the first call of one decision. Later steps add only instructions and the model's replies.

        Args:
            observation: One row.
            context: The context of that row alone. If yours is of several rows, give ``context.rows([number])``.

        Returns:
            The rules, the observation and the first instruction, as one text.
        """
        observed = observation_text(observation, context, self.prompts)
        instruction = instruction_text(self._steps[0], context.view, self.prompts)
        return "\n\n".join((rules_text(context, self.prompts, self.typical_outcomes), observed, instruction))

    def act(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.int64]:
        """Choose an action for each row. With only one action allowed, the model is not asked.

        Args:
            observations: The observations, as [row, slot].
            context: How to read them.

        Returns:
            An action for each row, which is ``NO_ACTION`` where a reply was bad.
        """
        view = context.view
        self.thinking_seconds = np.zeros(len(observations))
        if len(view.actions) == 1:
            return np.full(len(observations), view.actions[0], np.int64)

        actions = np.full(len(observations), NO_ACTION, np.int64)
        rules = rules_text(context, self.prompts, self.typical_outcomes)
        conversations: dict[int, tuple[str, ...]] = dict.fromkeys(range(len(observations)), ())
        for step in self._steps:
            shape = make_reply_shape(step, *name_choices(view), context.task.quoting)
            schema = shape.model_json_schema()
            instruction = instruction_text(step, view, self.prompts)
            for row, turns in conversations.items():
                if turns:
                    conversations[row] = (*turns, instruction)
                else:
                    observed = self._describe_row(observations, context, row)
                    conversations[row] = (f"{observed}\n\n{instruction}",)

            requests = [Request(rules, turns, schema) for turns in conversations.values()]
            answers = self._model.ask(requests, Purpose(step, shape, self.harness.hash, self._expected_use))
            for row, answer in zip(list(conversations), answers, strict=True):
                self.thinking_seconds[row] += answer.seconds
                if answer.value is None:
                    self.bad_replies[str(answer.fault)] += 1
                    self.bad_sample = quote_start(answer.text)
                    del conversations[row]
                elif step == self._steps[-1]:
                    actions[row] = read_action(answer.value, view.kind)
                else:
                    conversations[row] += (answer.text,)
        return actions

    def _describe_row(self, observations: NDArray[np.float32], context: Context, row: int) -> str:
        if len(context.episodes) == len(observations):  # a context may also describe no particular rows
            context = context.rows([row])
        return observation_text(observations[row], context, self.prompts)
