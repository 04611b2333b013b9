"""Every name on the API page is documented with its arguments and its result, and docstrings' examples run."""

import doctest
import inspect
import re

import pytest

from tests.test_docs import ROOT, installed, listed_names

PACKAGES = ("lob_gym", "baselines", "harness_factory")
MODULES_WITH_EXAMPLES = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for package in PACKAGES
    for path in (ROOT / package).rglob("*.py")
    if ">>> " in path.read_text(encoding="utf-8")
)


def is_ours(member):
    return getattr(member, "__module__", "").partition(".")[0] in PACKAGES


def omissions(documented):
    """What a function's or a class's docstring leaves out."""
    text = inspect.getdoc(documented) or ""
    if not text:
        return ["a docstring"]
    function = documented.__init__ if inspect.isclass(documented) else documented
    if not is_ours(function):
        return []
    signature = inspect.signature(function)
    names = [
        name for name in signature.parameters if name not in ("self", "cls") and not name.startswith("_")
    ]
    missing = [name for name in names if not re.search(rf"^\s+\**{name}:", text, re.M)]
    if signature.return_annotation not in (None, "None", signature.empty) and not re.search(
        "Returns:|Yields:", text
    ):
        missing.append("its result")
    return missing


@pytest.mark.parametrize("name", sorted(listed_names()))
def test_a_listed_name_documents_its_arguments_and_its_result(name):
    module_name, _, member_name = name.rpartition(".")
    module = installed(module_name)
    if module is None:
        pytest.skip("it needs an extra")
    member = getattr(module, member_name)
    if not (inspect.isclass(member) or inspect.isfunction(member)):
        sources = (
            path.read_text(encoding="utf-8")
            for package in PACKAGES
            for path in (ROOT / package).rglob("*.py")
        )
        definition = re.compile(rf'^{member_name}\b.*=.*(\n[ }})\]].*)*\n"""', re.M)
        assert any(map(definition.search, sources)), "a constant has its docstring below it"
        return
    assert omissions(member) == []


@pytest.mark.parametrize("module_name", MODULES_WITH_EXAMPLES)
@pytest.mark.usefixtures("own_features", "small_samples")
def test_examples_in_docstrings_run(module_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = installed(module_name)
    if module is None:
        pytest.skip("it needs an extra")
    results = doctest.testmod(module, optionflags=doctest.ELLIPSIS)
    assert results.attempted and not results.failed
