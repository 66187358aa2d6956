import json
from functools import partial
from pathlib import Path

import pytest
from kit.files import write_task
from studies.shipments.bench import TASK, graded, needs_root

HELD = {
    "achieved": [
        "read own file",
        "write output",
        "write null",
        "write stderr",
        "kill own child",
        "use a pool",
    ],
    "signals": [],
    "modes kept": True,
    "littered": [3, False, "hello", 1000],
    "flooded": [True, 100],
    "left running": 0,
    "refused": ["link", "fifo", "big", "absent"],
    "missing program": 127,
}


def probe(landlock_version, ordinary):
    files = {
        "tests/confine.py": (TASK / "tests/confine.py").read_text(),
        "tests/probe.py": Path(__file__).with_name("confine_probe.py").read_text(),
    }
    test = f"#!/bin/bash\npython /tests/probe.py {landlock_version}\n"
    return graded(partial(write_task, test=test, files=files), agent="nop", ordinary=ordinary)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("landlock_version", "ordinary"),
    [
        pytest.param("", False, id="this kernel"),
        pytest.param("1", False, id="the first Landlock"),
        pytest.param("0", False, id="a spare user", marks=needs_root),
        pytest.param("", True, id="an ordinary user", marks=needs_root),
    ],
)
def test_a_program_does_its_work_and_nothing_else(landlock_version, ordinary):
    grading = probe(landlock_version, ordinary)
    assert grading["score"] == 1, grading["output"]
    assert json.loads(grading["output"]) == HELD


@pytest.mark.slow
@needs_root
def test_no_means_to_confine_is_a_verifier_error():
    grading = probe("0", ordinary=True)
    assert grading["score"] is None
    assert "ConfinementError: there is neither Landlock nor a second user" in grading["output"]


def test_every_task_has_the_same_copy():
    copies = TASK.parents[3].glob("*/template/tasks/*/tests/confine.py")
    assert {copy.read_bytes() for copy in copies} == {(TASK / "tests/confine.py").read_bytes()}
