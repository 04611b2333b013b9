"""A language model as the Factory of an open search, whose operations it calls as tools."""

import dataclasses
import functools
import json

from harness_factory.factories.lineage import incumbent_of
from harness_factory.factories.operations import Operations
from harness_factory.factories.proposal import NoFactory, UnreadableFactoryError
from harness_factory.language import HarnessError
from harness_factory.llm.backends.protocol import Completion, Exchange, Request, ToolCall, ToolSpec
from harness_factory.llm.client import LanguageModel, RunState
from harness_factory.llm.factory import LLMFactory
from harness_factory.llm.reading import quote_start
from harness_factory.llm.search_guide import write_guide
from harness_factory.llm.search_tools import SEARCH_TOOLS, Leave, Submit, Tool
from harness_factory.llm.transcript import Transcript
from lob_gym import SettingError
from lob_gym.storage import settings_of

_STEP = "search"
_MOST_SILENT_REPLIES = 3
"""This many replies in a row that call no tool end the search."""
_MOST_IDLE_REPLIES = 20
"""So do this many in a row that lead to no new generation."""
_TOOLS = {tool.name: tool for tool in SEARCH_TOOLS}


class ToolFactory(LLMFactory):
    """Lets a model query, submit and stop as it sees fit. A classic campaign has no open search, and calls ``propose``.

    Args:
        model: The model to ask.
        run: What it shares with the campaign's other models.
        minutes: As for ``LLMFactory``.
    """

    def __init__(self, model: LanguageModel, run: RunState, minutes: float | None = None) -> None:
        super().__init__(model, minutes)
        self._run = run

    def drive(self, search: Operations) -> str:
        """Converse until the model leaves, stalls or runs out of generations, and say which."""
        transcript = Transcript(self._run.journal.folder, lambda: len(search.experience().lineage))
        guide = transcript.tell(lambda: write_guide(search.experience(), self._model.prompts))
        request = self._open_conversation(guide, search, transcript)
        has_called = False
        silent_replies = 0
        idle_replies = 0
        while idle_replies < _MOST_IDLE_REPLIES:
            self._require_time()
            reply = self._model.converse(request, _STEP)
            has_called |= bool(reply.calls)
            silent_replies = 0 if reply.calls else silent_replies + 1
            if silent_replies == _MOST_SILENT_REPLIES:
                if not has_called:
                    raise self._give_up(reply)
                return "the Factory stopped calling tools"

            records_before = transcript.records
            answers = []
            for call in reply.calls:
                if call.name == Leave.name:
                    return "the Factory chose to stop"
                answers.append(
                    transcript.tell(functools.partial(self._answer, call, search, transcript.records))
                )
                if not search.scoreboard().generations_left:
                    return search.run(NoFactory())  # the search's own words for that
            idle_replies = 0 if transcript.records > records_before else idle_replies + 1

            exchange = Exchange(reply, tuple(answers or [_remind(reply)]))
            request = dataclasses.replace(request, exchanges=(*request.exchanges, exchange))
            # It begins again only after a new generation, so that no query's answer is lost before it is used.
            if not idle_replies and request.likely_tokens > self._run.settings.conversation_tokens:
                request = self._open_conversation(guide, search, transcript)
        return f"the Factory submitted nothing new in {_MOST_IDLE_REPLIES} replies"

    def _open_conversation(self, guide: str, search: Operations, transcript: Transcript) -> Request:
        def write_opening() -> str:
            scoreboard = search.scoreboard()
            return (
                f"{scoreboard.text(latest=len(scoreboard.candidates))}\n{self._describe_budget()}\n"
                f"Search by calling the tools, and call {Leave.name} when you are done."
            )

        tools = tuple(_specify(tool) for tool in SEARCH_TOOLS)
        return Request(guide, (transcript.tell(write_opening),), {}, tools)

    def _answer(self, call: ToolCall, search: Operations, known: int) -> str:
        """Carry out a call. The model has been told of the first ``known`` records."""
        try:
            tool = _read_call(call)
            if not isinstance(tool, Submit):
                return tool.run(search)
            if tool.parent is None:
                # If a stop came between this submission and its answer, it may itself be the best by now.
                best = incumbent_of(search.experience().lineage[:known])
                tool = tool.model_copy(update={"parent": best.generation})
            return f"{tool.report(search, tool.submit(search), known)}\n{self._describe_budget()}"
        except (HarnessError, SettingError) as error:
            return f"error: {error}"

    def _describe_budget(self) -> str:
        return f"Your replies end with the budget, of which this is left: {self._run.meter.describe_left()}."

    def _give_up(self, reply: Completion) -> UnreadableFactoryError:
        self._model.forget(_STEP, _MOST_SILENT_REPLIES)  # or a resume would get the same replies
        return UnreadableFactoryError(
            f"{self.name} called no tool in its first {_MOST_SILENT_REPLIES} replies, so the test split stays shut. "
            "Mend its server, and resume. If the model cannot call tools, start again with tools = false in a "
            f"brief's [llm] table. The last ({reply.fault}): {quote_start(reply.text)}"
        )


def _specify(tool: type[Tool]) -> ToolSpec:
    schema = tool.model_json_schema()
    del schema["description"]
    return ToolSpec(tool.name, tool.describe(), schema)


def _read_call(call: ToolCall) -> Tool:
    if call.name not in _TOOLS:
        raise SettingError(f"there is no tool {call.name!r:.40}; there are {', '.join(_TOOLS)}")
    try:
        arguments = json.loads(call.arguments)
    except (ValueError, RecursionError):
        raise SettingError(f"the arguments of {call.name} are not JSON") from None
    if isinstance(arguments, dict):
        arguments = {key: value for key, value in arguments.items() if value is not None}
    return settings_of(_TOOLS[call.name], arguments, call.name)


def _remind(reply: Completion) -> str:
    cause = "Your reply was cut off, so keep it shorter" if reply.fault == "cut off" else "You called no tool"
    return f"{cause}. Call one, or call {Leave.name} if you are done."
