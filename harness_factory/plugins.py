"""Python files in which users register features of their own."""

import hashlib
import runpy
import sys
from collections.abc import Iterable
from pathlib import Path

from lob_gym import SettingError

_loaded: set[str] = set()


def plugin_hash(path: str | Path) -> str:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16]
    except OSError as error:
        raise SettingError(f"cannot read the plugin {path}: {error.strerror}") from None


def load_plugins(paths: Iterable[str | Path]) -> None:
    """Run each file, unless this process has already run one with the same content."""
    for path in paths:
        if (digest := plugin_hash(path)) not in _loaded:
            sys.path.append(str(Path(path).absolute().parent))  # so that it can import the files beside it
            try:
                runpy.run_path(str(path))
            except (SyntaxError, ImportError, ValueError) as error:
                raise SettingError(f"the plugin {path} cannot run: {error}") from None
            _loaded.add(digest)
