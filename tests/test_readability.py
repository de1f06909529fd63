"""`help()` documents every parameter, and a class name has one meaning."""

import ast
import inspect
import re
from collections import Counter

import pytest

import fastbag
from fastbag.sweep.summary import Summary
from tests.helpers import ROOT

RETURNED = [
    fastbag.Importance,
    fastbag.PartialDependence,
    fastbag.Report,
    fastbag.Tree,
    fastbag.TreeArrays,
    fastbag.LazyTrees,
    Summary,
    fastbag.BiasVariance,
]
PUBLIC = [*(getattr(fastbag, name) for name in fastbag.__all__), *RETURNED]


def with_own_methods(public):
    """Yield a function or a class, and then the public methods that fastbag defines for it."""
    yield public
    for name, member in inspect.getmembers(public, inspect.isfunction):
        if not name.startswith("_") and member.__module__.startswith("fastbag"):
            yield member


@pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__name__)
def test_every_parameter_has_a_numpydoc_entry(public):
    for member in with_own_methods(public):
        docstring = inspect.cleandoc(member.__doc__ or "")
        section = re.split(r"\n\n[A-Z][\w ]+\n-+\n", docstring.partition("\nParameters\n")[2])[0]
        entries = re.findall(r"^([*\w, ]+) : .+\n    \S", section, re.MULTILINE)
        documented = {name.strip("* ") for entry in entries for name in entry.split(",")}
        assert docstring, member
        assert documented == inspect.signature(member).parameters.keys() - {"self"}, member


def test_no_class_name_is_defined_twice():
    names = Counter(
        node.name
        for path in (ROOT / "fastbag").rglob("*.py")
        for node in ast.parse(path.read_text("utf-8")).body
        if isinstance(node, ast.ClassDef)
    )
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []
