import pytest
from kit.files import events, rows, run
from kit.harbor_tasks import STEPS, script, with_separate_verifier, with_steps

from shaketable import ShaketableError
from shaketable.tasks.loading import load_task

ORACLE = '[settings]\nagent = "oracle"'
UNGATED = STEPS.replace("min_reward = 1.0", "")


@pytest.mark.parametrize(("strategy", "score"), [("mean", 0.5), ("final", 0)])
def test_the_score_over_steps(tmp_path, strategy, score):
    idle = {"steps/second/solution/solve.sh": script("true")}
    with_steps(tmp_path / "task", top=f'multi_step_reward_strategy = "{strategy}"\n', **idle)
    run(tmp_path, ORACLE)
    assert rows(tmp_path)[0]["score"] == score


def test_a_step_that_earlier_work_has_broken_is_graded_and_is_not_missing_data(tmp_path):
    with_steps(tmp_path / "task", UNGATED)
    run(tmp_path, '[settings]\nagent = "nop"')
    assert [(row["outcome"], row["score"], row["episodes"]) for row in rows(tmp_path)] == [("limit", 0, 2)]
    assert "healthcheck `test -e /app/answer` failed" in events(tmp_path, "agent_ended")[-1]["detail"]


def test_a_first_step_that_cannot_be_set_up_is_not_the_agents_doing(tmp_path):
    with_steps(tmp_path / "task", **{"steps/first/workdir/setup.sh": script("exit 4")})
    run(tmp_path, ORACLE)
    assert [(row["outcome"], row["score"]) for row in rows(tmp_path)] == [("infrastructure_error", None)]


@pytest.mark.parametrize(
    "name",
    [
        "steps/second/instruction.md",
        "steps/second/workdir/input",
        "tests/helper.sh",
        "steps/second/tests/more",
    ],
)
def test_every_file_of_a_step_is_in_the_hash(tmp_path, name):
    plain, changed = with_steps(tmp_path / "a"), with_steps(tmp_path / "b", **{name: "other\n"})
    assert load_task(plain).hash != load_task(changed).hash


def test_a_separate_verifier_without_a_dockerfile_gets_a_new_copy_of_the_tasks_image(tmp_path):
    with_separate_verifier(tmp_path / "task", own_image=False)
    run(tmp_path, ORACLE)
    assert rows(tmp_path)[0]["score"] == 1


def test_a_steps_host_variable_must_be_allowed(tmp_path):
    with_steps(tmp_path / "task", STEPS.replace("42 given ready", "${JUDGE}"))
    with pytest.raises(ShaketableError, match="needs this machine's variable JUDGE"):
        run(tmp_path, ORACLE)
