import json
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
from studies.recovery.delivery import TASK

MODULES = (
    "generator.assets",
    "generator.batches",
    "generator.primitives",
    "bundle",
    "bench",
    "exam",
    "geometry",
    "repairs",
    "seal",
    "verify",
)


@pytest.fixture(scope="package")
def task():
    """The modules that need no Blender. Other tasks use some of their names, so sys.modules is put back."""
    folders = [TASK / part for part in ("environment", "tests", "solution")]
    names = {path.stem for folder in folders for path in folder.iterdir()}

    def take_out():
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in names}

    others = take_out()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "dont_write_bytecode", True)
        for folder in folders:
            patch.syspath_prepend(folder)
        modules = {name.rpartition(".")[2]: import_module(name) for name in MODULES}
    assert all(Path(module.__file__).is_relative_to(TASK) for module in modules.values())
    take_out()
    sys.modules.update(others)
    return SimpleNamespace(**modules)


@pytest.fixture(scope="package")
def draw(task):
    """Draws both batches, with JSON in place of each .blend file."""

    def save(asset):
        return json.dumps({"reason": asset.reason, "contract": asset.contract}).encode().ljust(5000), {}

    return lambda seed, difficulty="standard": task.batches.draw_batches(seed, difficulty, save)


@pytest.fixture(scope="package")
def hard_batches(draw):
    return draw(1, "hard")
