"""Users' Python files: of features, agents and Factories."""

import hashlib
import pkgutil
import re
import runpy
import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lob_gym import SettingError
from lob_gym.features.registry import collecting
from lob_gym.sim import Feature, Features, registered_features


@dataclass(frozen=True)
class Plugin:
    names: dict[str, Any]
    features: list[Feature]


_loaded: dict[tuple[Path, str], Plugin] = {}
"""By each file's place and hash. The same text in another folder can read other files beside it."""
_folders: set[str] = set()
"""Those that are on ``sys.path`` for a plugin's sake."""


def plugin_hash(path: str | Path) -> str:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16]
    except OSError as error:
        raise SettingError(
            f"cannot read {'the plugin ' * str(path).lower().endswith('.py')}{path}: {error.strerror}"
        ) from None


def load_plugin(path: str | Path) -> Plugin:
    """Run a file, unless this process has already run it with the same content."""
    key = Path(path).resolve(), plugin_hash(path)
    if key not in _loaded:
        _import_from(Path(path).absolute().parent)
        try:
            with collecting() as features:
                names = runpy.run_path(str(path))
        except (SyntaxError, ImportError, ValueError) as error:
            raise SettingError(f"the plugin {path} cannot run: {error}") from None
        _loaded[key] = Plugin(names, features)
    return _loaded[key]


def _import_from(folder: Path) -> None:
    """Let a plugin import the files beside it, and not those with the same names beside an earlier plugin."""
    others = _folders - {str(folder)}
    beside = {module.name for module in pkgutil.iter_modules([str(folder)])}
    for name in beside & sys.modules.keys():
        file = getattr(sys.modules[name], "__file__", None)
        if file and any(
            Path(other, name) in (Path(file).with_suffix(""), Path(file).parent) for other in others
        ):
            for imported in [key for key in sys.modules if key.partition(".")[0] == name]:
                del sys.modules[imported]
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
        _folders.add(str(folder))
    # Those go last. Installed packages still come before any of them.
    sys.path.sort(key=lambda entry: entry in others)


def paths_of(given: Iterable[str | Path] | str | Path) -> list[str | Path]:
    """One path stands for a list of it."""
    return [given] if isinstance(given, str | Path) else list(given)


def features_with(paths: Iterable[str | Path] = ()) -> Features:
    """The registered features, with those of these files."""
    return _features_of(map(load_plugin, paths_of(paths)))


def features_already_run(hashes: Collection[str], paths: Sequence[str]) -> Features:
    """Give the registered features, with those of the files with these hashes that have been run. It runs none.

    Args:
        hashes: of the files' contents.
        paths: where the files were. One that has been run from there wins over a copy from elsewhere.
    """
    places = {Path(path).resolve(): number for number, path in enumerate(paths)}
    keys = sorted((key for key in _loaded if key[1] in hashes), key=lambda key: places.get(key[0], -1))
    return _features_of(_loaded[key] for key in keys)


def _features_of(plugins: Iterable[Plugin]) -> Features:
    own = [feature for plugin in plugins for feature in plugin.features]
    return Features([*registered_features().own, *own])


def file_of(spec: object) -> str | None:
    """The file in a name of the form ``file.py:Name``."""
    found = re.fullmatch(r"(.+\.py):\w+", spec.strip(), re.I) if isinstance(spec, str) else None
    return found[1] if found else None


def object_named(spec: str) -> Any:
    """What ``file.py:Name`` names."""
    path, _, name = spec.strip().rpartition(":")
    if name not in (names := load_plugin(Path(path).expanduser()).names):
        own = [key for key, value in names.items() if getattr(value, "__module__", "") == names["__name__"]]
        raise SettingError(f"{path} defines no {name}; it has {', '.join(own) or 'no class or function'}")
    return names[name]


def instance_of(given: Any, role: str) -> tuple[Any, str]:
    """A user's object, made from its class if need be, and its name."""
    try:
        made = given() if isinstance(given, type) else given
    except TypeError as error:
        raise SettingError(
            f"the {role} {given.__name__} cannot be made: {error}. Give its arguments defaults"
        ) from None
    return made, str(getattr(made, "name", None) or getattr(made, "__name__", type(made).__name__))
