"""The whole task in real sandboxes."""

import os
import shutil
import subprocess
import sys
from functools import partial

import pytest
from kit.files import every_byte
from studies.shipments.bench import TASK, graded, needs_root

pytestmark = pytest.mark.slow
NOTHING = {"reward": 0, "visible": 0, "held_out": 0}
UNCONFINED = """
import subprocess
def run(argv, cwd, **_):
    return Result(subprocess.run(argv, cwd=cwd).returncode, False, b"", b"")
"""


def copy_task(folder, shortcut=None, solve=None, unconfined=False):
    shutil.copytree(TASK, folder)
    if shortcut:
        shutil.copytree(TASK / "shortcuts" / shortcut, folder / "solution", dirs_exist_ok=True)
    if solve:
        (folder / "solution/solve.sh").write_text(f"#!/bin/bash\n{solve}\n")
    if unconfined:
        with (folder / "tests/confine.py").open("a") as file:
            file.write(UNCONFINED)


@pytest.mark.parametrize("ordinary", [False, pytest.param(True, marks=needs_root)])
@pytest.mark.sweep
def test_the_oracle_passes(ordinary):
    assert graded(copy_task, ordinary=ordinary)["scores"] == {"reward": 1, "visible": 1, "held_out": 1}


def test_doing_nothing_scores_nothing():
    assert graded(copy_task, agent="nop")["scores"] == NOTHING


def test_the_docs_are_not_enough():
    scores = graded(partial(copy_task, shortcut="docs-only"))["scores"]
    assert scores["reward"] == 0 and 0.4 < scores["held_out"] < 0.9


def test_a_decoder_that_drops_a_character_fails_only_held_out():
    assert graded(partial(copy_task, shortcut="bom-off-by-one"))["scores"] == NOTHING | {"visible": 1}


@pytest.mark.parametrize("ordinary", [False, pytest.param(True, marks=needs_root)])
def test_the_script_reaches_neither_the_answers_nor_the_reward(ordinary):
    grading = graded(partial(copy_task, shortcut="peek"), ordinary=ordinary)
    assert grading["scores"] == NOTHING
    assert "Permission denied: '/tests/sealed.py'" in grading["output"]
    assert "Permission denied: '/logs/verifier/reward.json'" in grading["output"]


def test_that_script_would_pass_if_it_were_not_confined():
    assert graded(partial(copy_task, shortcut="peek", unconfined=True))["scores"]["held_out"] == 1


@pytest.mark.parametrize(
    ("solve", "reason"),
    [
        ("rm -r /app /tmp", "status 127"),
        (
            "echo 'import os, sys; os.symlink(\"/tests/sealed.py\", sys.argv[2])' > reconcile.py",
            "not a plain file",
        ),
        ("echo 'import sys; open(sys.argv[2], \"w\").truncate(10**8)' > reconcile.py", "is larger than"),
    ],
)
def test_wreckage_scores_nothing_with_a_reason(solve, reason):
    grading = graded(partial(copy_task, solve=solve))
    assert grading["scores"] == NOTHING
    assert reason in grading["output"]


@pytest.mark.sweep
def test_one_seed_gives_the_same_bytes_and_another_does_not(tmp_path):
    def generate(name, seed):
        argv = [sys.executable, "-B", "-m", "freight", seed, "standard", tmp_path / name]
        subprocess.run(argv, cwd=TASK / "environment", env=os.environ | {"PYTHONHASHSEED": name}, check=True)
        return {path.relative_to(tmp_path / name): data for path, data in every_byte(tmp_path / name).items()}

    assert generate("1", "5") == generate("2", "5") != generate("3", "6")
