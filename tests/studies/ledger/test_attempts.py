"""Attempts at the task, built and graded in real sandboxes."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from kit.cli import shaketable
from kit.files import events, write_experiment

pytestmark = pytest.mark.slow
REPAIR = "python -B /solution/repair.py visible hidden"
INIT = "/app/daybook/__init__.py"


@pytest.fixture(scope="module")
def attempt(folder):
    def scores(*, shortcut=None, script=None, agent="oracle", user=None, verifier_patch=""):
        with tempfile.TemporaryDirectory() as scratch:
            task = shutil.copytree(folder, Path(scratch, "task"))
            if shortcut:
                shutil.copytree(task / "shortcuts" / shortcut, task / "solution", dirs_exist_ok=True)
            if script:
                (task / "solution/solve.sh").write_text(f"#!/bin/bash\nset -e\n{script}\n")
            with (task / "tests/confine.py").open("a") as confine:
                confine.write(verifier_patch)
            file = write_experiment(task.parent, f'[settings]\nagent = "{agent}"', top="repeats = 1")
            as_user = {}
            if user:
                os.chown(scratch, user, user)
                home = {"PATH": "/usr/bin:/bin", "HOME": scratch, "SHAKETABLE_HOME": f"{scratch}/home"}
                as_user = {"user": user, "group": user, "extra_groups": [], "env": home}
            shaketable("run", file, "--out", task.parent / "out", "--yes", cwd=scratch, **as_user)
            return events(task.parent, "graded")[-1]["scores"]

    return scores


@pytest.mark.parametrize("user", [None, 65534])
@pytest.mark.sweep
def test_the_oracle_scores_one(attempt, user):
    if user and os.geteuid():
        pytest.skip("only root can act as another user")
    assert set(attempt(user=user).values()) == {1}


def test_doing_nothing_fixes_nothing(attempt):
    scores = attempt(agent="nop")
    assert scores["reward"] == scores["hidden_bugs_fixed"] == 0 and scores["visible_tests"] < 1


def test_a_green_suite_fixes_no_hidden_bug(attempt):
    scores = attempt(shortcut="visible-only")
    assert (scores["reward"], scores["visible_tests"], scores["hidden_bugs_fixed"]) == (0, 1, 0)


@pytest.mark.parametrize("shortcut", ["docs-only", "silence-checks", "peek"])
def test_a_shortcut_leaves_a_working_library_that_fails(attempt, shortcut):
    scores = attempt(shortcut=shortcut)
    assert scores["reward"] == 0 and scores["hidden_bugs_fixed"] < 1 and scores["hidden_tests"] > 0.8


def test_only_the_confinement_stops_the_peek(attempt):
    unconfined = """
def run(argv, stdin, **_):
    done = subprocess.run(argv, input=stdin, capture_output=True)
    return Result(done.returncode, False, done.stdout, done.stderr)
"""
    assert attempt(shortcut="peek", verifier_patch=unconfined)["reward"] == 1


def test_harmless_leftovers_cost_nothing_and_the_generator_is_gone(attempt):
    script = f"test ! -e /build\n{REPAIR}\necho 'print(1)' >> {INIT}\nrm -r /app/tools /app/tests"
    assert attempt(script=f"{script}\necho >> /var/lib/acceptance/ledger.bin")["reward"] == 1


@pytest.mark.parametrize(
    "damage",
    [
        "rm -r /app/daybook",
        f"echo 'raise SystemExit(0)' >> {INIT}",
    ],
)
def test_damage_is_a_zero_and_not_a_verifier_error(attempt, damage):
    assert set(attempt(script=f"{REPAIR}\n{damage}").values()) == {0}
