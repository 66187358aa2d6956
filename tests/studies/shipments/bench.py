"""Run one trial in a real sandbox, as this user or as an ordinary one."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from kit.cli import shaketable
from kit.files import events, write_experiment

import shaketable as package

TASK = Path(package.__file__).parent / "studies/robustness/template/tasks/shipments"
NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def graded(write, *, agent="oracle", ordinary=False):
    """The last grading of the task that `write` puts in the folder it is given."""
    with TemporaryDirectory() as name:
        folder, options = Path(name), {}
        write(folder / "task")
        experiment = write_experiment(folder, f'[settings]\nagent = "{agent}"', top="repeats = 1")
        if ordinary:
            os.chown(folder, NOBODY, NOBODY)
            env = {"PATH": "/usr/bin:/bin", "HOME": name, "SHAKETABLE_HOME": f"{name}/home"}
            options = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "env": env}
        done = shaketable("run", experiment, "--out", folder / "out", "--yes", cwd=folder, **options)
        assert (folder / "out/trials.jsonl").exists(), done.stderr
        return events(folder, "graded")[-1]
