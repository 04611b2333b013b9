"""A language model as the Factory. It can only name a mutation, which the campaign then checks."""

import math
import time
from typing import Any

from pydantic import create_model, model_validator

from harness_factory.budget import BudgetExhaustedError
from harness_factory.factories.experience import Experience
from harness_factory.factories.proposal import Proposal
from harness_factory.language import Mutation
from harness_factory.language.schema import MUTATION_KEYS, read_mutation
from harness_factory.llm.client import LanguageModel, Purpose
from harness_factory.llm.mutation_request import (
    LOCAL_EPISODE_CHARACTERS,
    SERVED_EPISODE_CHARACTERS,
    make_offer,
    make_request,
)
from harness_factory.llm.procedures import ReplyShape
from harness_factory.llm.reading import match_spelling, quote_start

_STEP = "mutate"


class _TextFields(ReplyShape):
    """A shape whose values are all text. A number is turned into text, and a null counts as left out."""

    @model_validator(mode="before")
    @classmethod
    def _convert_to_text(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        texts = {}
        for key, value in fields.items():
            if value is not None:
                texts[key] = str(value) if type(value) in (int, float) else value
        return texts


_MUTATION_FIELDS: dict[str, Any] = dict.fromkeys(MUTATION_KEYS, (str, "")) | {"kind": (str, ...)}
_MutationShape: Any = create_model("_MutationShape", __base__=_TextFields, **_MUTATION_FIELDS)


class _ProposalShape(ReplyShape):
    """It is looser than the schema, so that the ledger can say which illegal mutation a server let through."""

    hypothesis: str
    mutation: _MutationShape


class LLMFactory:
    """Asks a model to mutate the best harness so far into one that has not been scored.

    Args:
        model: The model to ask.
        minutes: The time on the clock after which it ends the search. This is for an agent that is no language
            model, whose time the meter does not count.
    """

    def __init__(self, model: LanguageModel, minutes: float | None = None) -> None:
        self.name = model.name
        self._model = model
        self._deadline = time.monotonic() + 60 * (minutes or math.inf)

    def propose(self, experience: Experience) -> Proposal | None:
        """Ask for one mutation, or return ``None`` if none is left to try. A bad reply gives a proposal with none."""
        self._require_time()
        offer = make_offer(experience)
        if not offer:
            return None
        characters = SERVED_EPISODE_CHARACTERS if self._model.backend.url else LOCAL_EPISODE_CHARACTERS
        request = make_request(experience, offer, characters, self._model.prompts)
        (answer,) = self._model.ask([request], Purpose(_STEP, _ProposalShape))
        if not isinstance(answer.value, _ProposalShape):
            return Proposal(None, "", error=f"bad reply ({answer.fault}): {quote_start(answer.text)}")

        mutation = read_mutation(answer.value.model_dump()["mutation"])
        legal_values = {legal.value for legal in experience.legal() if legal.kind == mutation.kind}
        value = match_spelling(mutation.value, legal_values)
        return Proposal(Mutation(mutation.kind, value), answer.value.hypothesis)

    def forget(self, latest: int) -> None:
        """Drop the bad replies on which a search has stopped, so that a resumed one asks again.

        Args:
            latest: How many of them, counting from the last, the ledger has no record of.
        """
        self._model.forget(_STEP, latest)

    def _require_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise BudgetExhaustedError("the budget of minutes was spent")
