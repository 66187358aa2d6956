"""Experiments on question tasks."""

import json
import re

import shaketable
from kit.server import say

THRESHOLD_TASK = 'generator = "arithmetic"\nstudy = "threshold"'


def write_quiz(folder, text, *, task='generator = "arithmetic"', top=""):
    """`text` goes on from inside [settings]."""
    folder.mkdir(exist_ok=True)
    (folder / "quiz.toml").write_text(task)
    file = folder / "experiment.toml"
    file.write_text(f'tasks = ["./quiz.toml"]\n{top}\n[settings]\nagent = "chat"\n{text}\n')
    return file


def run_quiz(folder, text, **parts):
    return shaketable.run_experiment(write_quiz(folder, text, **parts), folder / "out", yes=True)


def adder(body):
    """A model that gets every sum of difficulty 1 right."""
    sums = re.findall(r"(?m)^(\d+)\. What is (\d+) \+ (\d+)\?", body["messages"][-1]["content"])
    return say("\n".join(f"{number}. {int(a) + int(b)}" for number, a, b in sums) or "I added them.")


def found(folder):
    return json.loads((folder / "out/findings/threshold.json").read_text())
