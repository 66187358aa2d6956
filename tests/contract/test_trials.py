"""Whole trials, which must come out alike in every sandbox."""

import pytest
from kit.engine import SANDBOXES
from kit.files import events, rows, run
from kit.harbor_tasks import with_separate_verifier, with_steps

pytestmark = pytest.mark.parametrize("sandbox", SANDBOXES)


def both_agents(folder, sandbox):
    run(folder, f'[settings]\nsandbox = "{sandbox}"\n[factors]\nagent = ["oracle", "nop"]')
    return {row["condition"]["agent"]: row for row in rows(folder)}


def test_steps_are_episodes_and_a_low_reward_ends_them(tmp_path, sandbox):
    with_steps(tmp_path / "task")
    by_agent = both_agents(tmp_path, sandbox)
    assert {name: (row["score"], row["episodes"]) for name, row in by_agent.items()} == {
        "oracle": (1, 2),
        "nop": (0, 1),
    }
    started = events(tmp_path, "episode_started", by_agent["oracle"])
    assert [(one["instruction"], one["timeout_sec"]) for one in started] == [
        ("First.\n", 70),
        ("Second.\n", 80),
    ]


def test_a_separate_verifier_gets_the_artifacts_and_nothing_else(tmp_path, sandbox):
    with_separate_verifier(tmp_path / "task")
    by_agent = both_agents(tmp_path, sandbox)
    said = events(tmp_path, "graded", by_agent["oracle"])[0]["output"]
    assert {name: row["score"] for name, row in by_agent.items()} == {"oracle": 1, "nop": 0}, said
    assert said.split() == ["./answer", "./out", "./out/alias", "./out/from-image", "./out/made"]
