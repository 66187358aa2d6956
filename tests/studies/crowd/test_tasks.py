"""The two tasks' generators, solutions and verifiers, with no sandbox."""

import os
import runpy
import sys

import pytest
from kit.files import every_byte

from shaketable.studies.crowd.scripted import TASKS

BOTH = pytest.mark.parametrize("name", ["tickets", "stocktake"])


class Instance:
    def __init__(self, name, root, seed=1, difficulty=6):
        self.app, self.root, self._task = root / "app", root, TASKS / name
        self._load("environment/generate.py")["generate"](str(seed), difficulty, root)

    def solve(self):
        self._load("solution/reference.py")["solve"](self.app)
        return self

    def reward(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(self._task / "tests")
            patch.setattr(sys, "dont_write_bytecode", True)
            return self._load("tests/grade.py")["grade"](self.root)["reward"]

    def _load(self, file):
        return runpy.run_path(str(self._task / file))


@BOTH
def test_a_seed_gives_one_instance_that_the_solution_solves(name, tmp_path):
    def files(folder, seed):
        made = Instance(name, tmp_path / folder, seed, 30)
        found = {path.relative_to(made.root): content for path, content in every_byte(made.root).items()}
        assert (made.reward(), made.solve().reward()) == (0, 1)
        return found

    assert files("a", 1) == files("b", 1) != files("c", 2)


def test_each_ticket_counts_by_itself_and_garbage_is_just_wrong(tmp_path):
    made = Instance("tickets", tmp_path).solve()
    first, second, third, *_ = sorted(made.app.glob("answers/*"))
    first.write_text(f"{int(first.read_text()) + 1}\n")
    second.unlink()
    os.mkfifo(second)
    third.write_bytes(b"9" * 2_000_000)
    assert made.reward() == 3 / 6


def test_a_wrong_step_forfeits_the_steps_after_it(tmp_path):
    made = Instance("stocktake", tmp_path).solve()
    (made.app / "history/03.csv").write_text((made.app / "history/02.csv").read_text())
    assert made.reward() == (2 + 1) / 7
    assert made.solve().reward() == 0  # every order has now been applied twice


@BOTH
def test_a_changed_receipt_scores_nothing(name, tmp_path):
    made = Instance(name, tmp_path).solve()
    (receipt,) = tmp_path.glob("var/lib/*/receipt")
    receipt.write_bytes(receipt.read_bytes() + b" ")
    assert made.reward() == 0


def test_the_tasks_mark_alike():
    assert len({file.read_bytes() for file in TASKS.glob("*/tests/marking.py")}) == 1
