"""The back end for ``local:HUB_ID_OR_FOLDER``, which runs a model in this process."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from harness_factory.llm.backends.protocol import Completion, Request, require_packages
from harness_factory.llm.settings import LLMSettings

if TYPE_CHECKING:
    from harness_factory.llm.backends.decoding import Decoder


class LocalBackend:
    """A ``Backend`` for a Hugging Face model, which is loaded only when a reply is not in the cache."""

    url = None
    weights = None
    concurrent = False

    def __init__(self, model: str, settings: LLMSettings) -> None:
        require_packages("local", "torch", "transformers", "llguidance")
        self.model = model
        self._max_tokens = settings.max_reply_tokens
        self._decoder: Decoder | None = None
        files = []
        folder = Path(model).expanduser()
        if folder.is_dir():
            self.model = str(folder.resolve())
            # Weights trained again into the same folder must not get the old weights' replies.
            stats = {path.name: path.stat() for path in sorted(folder.iterdir()) if path.is_file()}
            files = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()]
        self.identity = ("local", self.model, files, self._max_tokens)

    def load(self) -> None:
        """Load the weights, unless that is already done."""
        if self._decoder is None:
            from harness_factory.llm.backends.decoding import Decoder  # torch imports slowly

            self._decoder = Decoder(self.model)

    def complete(self, request: Request) -> Completion:
        """Decode a reply that follows the request's schema."""
        assert self._decoder
        return self._decoder.complete(request, self._max_tokens)

    def find_problem(self, request: Request, completion: Completion) -> None:
        """Find none, since the decoder itself refuses a long prompt and ends a long reply."""
