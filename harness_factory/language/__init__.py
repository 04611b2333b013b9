"""The harness language: its definition, its parser and its mutations."""

from harness_factory.language.harness import WIDE_HARNESS, Harness, HarnessLike, as_harness, wide_harness
from harness_factory.language.manual import reference
from harness_factory.language.mutations import Mutation, legal_mutations, mutations_between
from harness_factory.language.spec import OFFSET_OF, OFFSETS, SETTINGS, HarnessError

__all__ = [
    "OFFSETS",
    "OFFSET_OF",
    "SETTINGS",
    "WIDE_HARNESS",
    "Harness",
    "HarnessError",
    "HarnessLike",
    "Mutation",
    "as_harness",
    "legal_mutations",
    "mutations_between",
    "reference",
    "wide_harness",
]
