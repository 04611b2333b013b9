"""Immutable sets of features, in which a view looks up the names that its harness uses."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from lob_gym.data import Tape
from lob_gym.errors import SettingError
from lob_gym.features.built_in import (
    BANKS_AND_FITTED,
    BASIC,
    EXPRESSION_SLOTS,
    FORECAST,
    VOLUME,
    feature_of_expression,
)
from lob_gym.features.feature import Feature
from lob_gym.tasks import KINDS
from lob_gym.tasks.slots import FIXED_NAMES

_KEYWORDS = ("OBSERVE", "AUGMENT", "DECIDE", "CONSTRAIN", "FEEDBACK", "NONE")
_RESERVED_SLOTS = tuple(name for kind in KINDS for name in kind.slot_names[:1])
"""The first slot of each kind of task. A user may take the name of another, until a view of that kind needs it."""


class Features(Mapping[str, Feature]):
    """An immutable mapping from names to features: the basic built-in ones, and then a user's own.

    Args:
        own: The user's features. Of two with one name, the later counts.

    Attributes:
        own: The user's features, in alphabetical order.
        menu: All that a view can name, apart from expressions. It adds the banks, the fitted features and ``VOLUME``.
        operands: The features whose slots a guard can name.
        slots: The name of every slot that a view of these features can show, in a wrapper's order.
    """

    def __init__(self, own: Iterable[Feature] = ()) -> None:
        own_by_name = {feature.name: feature for feature in own}
        self.own = tuple(own_by_name[name] for name in sorted(own_by_name))

        self._by_name = {feature.name: feature for feature in BASIC}
        slots = [*FIXED_NAMES, *_slot_names(BASIC)]
        for feature in self.own:
            _check_names(feature, self._by_name, slots)
            self._by_name[feature.name] = feature
            slots += _slot_names([feature])

        self.menu = dict(self._by_name)
        for feature in (*BANKS_AND_FITTED, VOLUME):
            self.menu.setdefault(feature.name, feature)  # a user's feature may have taken the name
        self.operands = tuple(dict.fromkeys([self.menu[FORECAST], *self._by_name.values()]))

        slots += [*_slot_names(BANKS_AND_FITTED), *EXPRESSION_SLOTS, *_slot_names([VOLUME])]
        self.slots = tuple(dict.fromkeys(slots))

    def __getitem__(self, name: str) -> Feature:
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def named(self, names: Iterable[str]) -> list[Feature]:
        """Look up features by their names. A name may also be the text of an expression."""
        features = []
        for name in names:
            if "." in name:
                features.append(feature_of_expression(name))
            elif name in self.menu:
                features.append(self.menu[name])
            else:
                raise SettingError(f"no feature {name} is registered; there are {', '.join(self)}")
        return features

    def offered(self, tapes: Sequence[Tape]) -> tuple[str, ...]:
        """Name the features that work on these tapes."""
        return tuple(name for name, feature in self.menu.items() if feature.works_on(tapes))

    def only(self, names: Collection[str]) -> Features:
        """Make a set of the built-in features and those of the user's own that are named."""
        return Features(feature for feature in self.named(names) if feature in self.own)


def _slot_names(features: Iterable[Feature]) -> list[str]:
    return [slot.name for feature in features for slot in feature.slots]


def _check_names(feature: Feature, taken_names: Collection[str], taken_slots: Collection[str]) -> None:
    """Refuse a user's feature whose name is malformed or taken, or whose slot's name is taken."""
    is_well_formed = re.fullmatch(r"[A-Z][A-Z0-9_]{1,39}", feature.name)
    if not is_well_formed or feature.name in taken_names or feature.name in _KEYWORDS:
        raise SettingError(
            f"{feature.name!r} cannot name a feature: use 2 to 40 capitals, digits and underscores, and no "
            "built-in feature's name or keyword"
        )
    for slot in feature.slots:
        if slot.name in taken_slots or slot.name in _RESERVED_SLOTS:
            raise SettingError(f"feature {feature.name}: there is already a slot named {slot.name}")


BUILT_IN = Features()
"""The set with no feature of a user's."""
