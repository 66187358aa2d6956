import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest

import shaketable

GENERATOR = ("bugs", "examples", "instance", "library", "sites")


@pytest.fixture(scope="session")
def folder():
    return Path(shaketable.__file__).parent / "studies/robustness/template/tasks/ledger"


@pytest.fixture(scope="module")
def ledger(folder):
    """The task's own modules, importable only for as long as one file of tests runs."""
    before = set(sys.modules)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "dont_write_bytecode", True)
        patch.setattr(sys, "path", [str(folder / "environment"), str(folder / "tests"), *sys.path])
        parts = {name: import_module(f"generator.{name}") for name in GENERATOR}
        yield SimpleNamespace(
            **parts, **{name: import_module(name) for name in ("replay", "scoring", "sealed")}
        )
    for name in set(sys.modules) - before:
        if str(folder) in str(getattr(sys.modules[name], "__file__", "")):
            del sys.modules[name]
