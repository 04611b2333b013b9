"""What an open search keeps beside its ledger: its queries, and work that a later process need not do again."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness_factory.campaign.store.folder import Folder
from lob_gym.errors import StorageError
from lob_gym.files import replacing
from lob_gym.storage import Model, Stored


class Query(Stored):
    """One line of ``queries.jsonl``. A query that is asked again is logged once.

    Attributes:
        query: The operation's name.
        generation: The generation that it was about.
        arguments: Its other arguments.
    """

    query: str
    generation: int
    arguments: dict[str, Any]


class ScoredReference(Model):
    """A reference policy, with its mean cost in each block that candidates are scored on."""

    name: str
    harness: str
    block_costs: tuple[float, ...]


class References(Stored):
    """What ``references.json`` holds. Only the scoreboard reads it, and no result depends on it.

    Attributes:
        static: The best static policy.
        deliverable: The best that could be delivered as a harness, or ``None`` if none would be.
        forecast: The one-rule policy.
    """

    static: ScoredReference
    deliverable: ScoredReference | None
    forecast: ScoredReference


class Notebook:
    """Keeps these things in a campaign's folder or, without one, in memory alone."""

    def __init__(self, folder: Folder | None = None) -> None:
        self._folder = folder
        self._costs: dict[str, NDArray[np.float64]] = {}
        self._references: References | None = None

    def log(self, query: Query) -> None:
        """Add a query to the log, unless it is there."""
        if not self._folder:
            return
        path = self._folder.queries
        if not path.exists() or f"{query.model_dump_json()}\n".encode() not in path.read_bytes():
            query.append_to(path)

    def keep_costs(self, harness: str, costs: NDArray[np.float64]) -> None:
        """Keep the cost of each scored episode under the harness with this hash. One that was not played is NaN."""
        self._costs[harness] = costs
        if self._folder:
            path = self._folder.costs(harness)
            path.parent.mkdir(exist_ok=True)
            with replacing(path) as file:
                np.save(file, costs)

    def costs(self, harness: str, count: int) -> NDArray[np.float64] | None:
        """Give the ``count`` costs that were kept for a harness. An earlier release kept none."""
        if harness not in self._costs and self._folder and self._folder.costs(harness).exists():
            path = self._folder.costs(harness)
            try:
                self._costs[harness] = np.load(path).astype(np.float64).reshape(count)
            except (ValueError, EOFError, AttributeError) as error:
                raise StorageError(f"{path} is damaged: {error}") from None
        return self._costs.get(harness)

    def keep_references(self, references: References) -> None:
        """Keep the reference policies' scores."""
        self._references = references
        if self._folder:
            references.save(self._folder.references)

    def references(self) -> References | None:
        """Give the reference policies' scores, if they have been kept."""
        if not self._references and self._folder and self._folder.references.exists():
            self._references = References.load(self._folder.references)
        return self._references
