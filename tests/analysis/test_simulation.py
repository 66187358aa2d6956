"""A small part of benchmarks/simulation.py."""

import runpy
from pathlib import Path
from types import SimpleNamespace

from shaketable.analysis import intervals

simulation = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/simulation.py")))
CELLS = [cell for cell in simulation.GRID if cell.tasks <= 10][::7]


def test_intervals_cover_and_tests_keep_quiet():
    verdicts = simulation.simulate(CELLS, draws=25)
    assert len(verdicts) == 20
    assert simulation.misses(verdicts) == []


def test_the_simulation_catches_an_interval_that_ignores_tasks(monkeypatch):
    def pooled(tasks):
        return intervals.mean_score([score for scores in tasks for score in scores])

    monkeypatch.setattr(intervals, "mean_across_tasks", pooled)
    verdicts = simulation.simulate([simulation.Cell(6, 5, 0.5, "varied")], draws=60)
    assert any("pass rate: across tasks" in miss for miss in simulation.misses(verdicts))
