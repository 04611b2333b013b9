"""Runs users' Python files, which define features, agents, Factories and rewards."""

import hashlib
import pkgutil
import re
import runpy
import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lob_gym import SettingError
from lob_gym.features.registry import collecting
from lob_gym.sim import Feature, Features, registered_features


@dataclass(frozen=True)
class Plugin:
    """A file that has been run: the names that it defined, and the features that it registered."""

    names: dict[str, Any]
    features: list[Feature]


class _Version(NamedTuple):
    """A file's place and its content's hash. The same text in another folder can read other files beside it."""

    path: Path
    digest: str


_loaded: dict[_Version, Plugin] = {}
_plugin_folders: set[str] = set()
"""The folders that are on ``sys.path`` for a plugin's sake."""


def plugin_hash(path: str | Path) -> str:
    """Hash a file's content, without running it."""
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16]
    except OSError as error:
        described = f"the plugin {path}" if str(path).lower().endswith(".py") else path
        raise SettingError(f"cannot read {described}: {error.strerror}") from None


def load_plugin(path: str | Path) -> Plugin:
    """Run a file, unless this process has already run it with the same content."""
    version = _Version(Path(path).resolve(), plugin_hash(path))
    if version not in _loaded:
        _allow_imports_from(Path(path).absolute().parent)
        try:
            with collecting() as features:
                names = runpy.run_path(str(path))
        except (SyntaxError, ImportError, ValueError) as error:
            raise SettingError(f"the plugin {path} cannot run: {error}") from None
        _loaded[version] = Plugin(names, features)
    return _loaded[version]


def _allow_imports_from(folder: Path) -> None:
    """Let a plugin import the files beside it, and not those with the same names beside an earlier plugin."""
    other_folders = _plugin_folders - {str(folder)}
    neighbours = {module.name for module in pkgutil.iter_modules([str(folder)])}
    for name in neighbours & sys.modules.keys():
        if _was_imported_from(name, other_folders):
            for imported in [key for key in sys.modules if key.partition(".")[0] == name]:
                del sys.modules[imported]
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
        _plugin_folders.add(str(folder))
    # The other plugins' folders go last. Installed packages still come before any plugin's folder.
    sys.path.sort(key=lambda entry: entry in other_folders)


def _was_imported_from(name: str, folders: Collection[str]) -> bool:
    file = getattr(sys.modules[name], "__file__", None)
    if not file:
        return False
    as_module = Path(file).with_suffix("")
    as_package = Path(file).parent
    return any(Path(folder, name) in (as_module, as_package) for folder in folders)


def paths_of(given: Iterable[str | Path] | str | Path) -> list[str | Path]:
    """Let one path stand for a list of it."""
    return [given] if isinstance(given, str | Path) else list(given)


def features_with(paths: Iterable[str | Path] = ()) -> Features:
    """Run these files, and give the registered features with theirs."""
    return _features_of(load_plugin(path) for path in paths_of(paths))


def features_already_run(hashes: Collection[str], paths: Sequence[str]) -> Features:
    """Give the registered features, with those of the files with these hashes that have been run. It runs none.

    Args:
        hashes: Those of the files' contents.
        paths: Where the files were. One that has been run from there wins over a copy from elsewhere.
    """
    places = {Path(path).resolve(): number for number, path in enumerate(paths)}
    versions = [version for version in _loaded if version.digest in hashes]
    versions.sort(key=lambda version: places.get(version.path, -1))
    return _features_of(_loaded[version] for version in versions)


def _features_of(plugins: Iterable[Plugin]) -> Features:
    own = [feature for plugin in plugins for feature in plugin.features]
    return Features([*registered_features().own, *own])


def file_of(spec: object) -> str | None:
    """Give the file in a name of the form ``file.py:Name``, or ``None`` for anything else."""
    if not isinstance(spec, str):
        return None
    found = re.fullmatch(r"(.+\.py):\w+", spec.strip(), re.I)
    return found[1] if found else None


def object_named(spec: str) -> Any:
    """Run the file in ``file.py:Name``, and give what it defines under that name."""
    path, _, name = spec.strip().rpartition(":")
    names = load_plugin(Path(path).expanduser()).names
    if name not in names:
        own = [key for key, value in names.items() if getattr(value, "__module__", "") == names["__name__"]]
        raise SettingError(f"{path} defines no {name}; it has {', '.join(own) or 'no class or function'}")
    return names[name]


def instance_of(given: Any, role: str) -> tuple[Any, str]:
    """Give a user's object, made from its class if need be, and its name. An error message calls it ``role``."""
    try:
        made = given() if isinstance(given, type) else given
    except TypeError as error:
        raise SettingError(
            f"the {role} {given.__name__} cannot be made: {error}. Give its arguments defaults"
        ) from None
    name = getattr(made, "name", None) or getattr(made, "__name__", type(made).__name__)
    return made, str(name)
