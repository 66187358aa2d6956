import json
import shutil

import pytest
from kit.harbor import failure, reply, write_json, write_summary, write_trial

from shaketable import ReadOptions, ShaketableError, analyze_run, outputs

NOTHING_USED = {"n_input_tokens": 0, "n_output_tokens": 0}


def only_row(job):
    (row,) = outputs.read(job).rows
    return row


def says(summary, words):
    return any(words in notice for notice in summary.notices)


@pytest.mark.parametrize(
    ("error", "reward", "outcome", "score"),
    [
        ("AgentTimeoutError", 1, "timeout", 1),
        ("NonZeroAgentExitCodeError", 0, "completed", 0),
        ("ContextWindowExceededError", 0, "limit", 0),
        ("AgentTimeoutError", None, "verifier_error", None),
        ("RewardFileNotFoundError", None, "verifier_error", None),
        ("ApiRateLimitError", 0, "infrastructure_error", None),
        ("AnErrorOfTheFuture", 0, "infrastructure_error", None),
        ("CancelledError", None, "interrupted", None),
    ],
)
def test_only_the_agents_own_endings_are_scored(tmp_path, error, reward, outcome, score):
    write_trial(tmp_path, "t__1", reward, exception_info=failure(error))
    row = only_row(tmp_path)
    assert (row.outcome, row.score, row.cost_usd) == (outcome, score, 0.1)
    assert error in row.detail


@pytest.mark.parametrize(
    ("used", "steps", "scored"),
    [
        (NOTHING_USED, None, 0),
        (None, [], 0),
        (NOTHING_USED, [{"source": "agent", "model_name": "<synthetic>", "message": "Invalid API key"}], 0),
        (NOTHING_USED, [reply(50)], 1),
        (None, None, 1),
    ],
)
def test_an_agent_that_never_reached_its_model_has_no_score(tmp_path, used, steps, scored):
    write_trial(tmp_path, "t__1", 0, agent_result=used, steps=steps)
    summary = analyze_run(tmp_path)
    assert (summary.conditions[0].scored, says(summary, "never reached its model")) == (scored, not scored)


def test_an_interrupted_job_shows_what_is_missing(tmp_path):
    for name in ("a__1", "b__1", "c__1", "d__1"):
        write_trial(tmp_path, name)
    (tmp_path / "c__1/result.json").unlink()
    (tmp_path / "d__1/result.json").write_text('{"task_na')
    write_summary(tmp_path, 8, mean=0.25)
    summary = analyze_run(tmp_path)
    (found,) = summary.conditions
    assert found.outcomes == {"completed": 2, "infrastructure_error": 1, "interrupted": 1}
    assert (found.pass_rate.value, found.missing, list(found.by_task)) == (1, 6, ["a", "b", "c", "d"])
    assert dict(found.pass_rate_bounds) == {"worst": 0.25, "best": 1}
    assert says(summary, "counts 8 trials, and 4 were found")
    assert says(summary, "a mean of 0.25 for a__m__adhoc. Its trials give 1.")


def test_a_merged_job_counts_each_trial_once_and_keeps_conditions_apart(tmp_path):
    shutil.copytree(write_trial(tmp_path, "t__1"), tmp_path / "t__1 copy")
    write_trial(tmp_path / "older", "t__2", 0, task_name="org/t")
    write_trial(tmp_path, "t__3", model="n")
    write_trial(tmp_path, "t__4", model="n", options={"api_key": "sk-secret"})
    write_summary(tmp_path, 1)
    summary = analyze_run(tmp_path)
    assert [(c.passed, c.scored, list(c.by_task)) for c in summary.conditions] == [
        (1, 2, ["t"]),
        (1, 1, ["t"]),
        (1, 1, ["t"]),
    ]
    assert says(summary, "counted once: t__1 copy")
    assert "sk-secret" not in summary.model_dump_json()


def test_an_early_job_with_its_trials_inside_the_summary(tmp_path):
    result = {"task_name": "t", "trial_name": "t__1", "verifier_result": {"reward": 1}}
    write_summary(tmp_path, 1, trial_results=[result | {"agent_info": {"name": "oracle"}}])
    assert (only_row(tmp_path).passed, only_row(tmp_path).cost_known) == (True, True)


def test_several_rewards_wait_for_a_choice(tmp_path):
    write_trial(tmp_path, "t__1", {"tests": 1, "style": 0.5})
    write_trial(tmp_path, "t__2", {"style": 0.25, "tests": float("nan")})
    unchosen = analyze_run(tmp_path)
    assert (unchosen.conditions[0].scored, says(unchosen, "--score")) == (0, True)
    assert unchosen.conditions[0].mean_scores == {"tests": 1, "style": 0.375}
    (chosen,) = analyze_run(tmp_path, ReadOptions(score="tests")).conditions
    assert (chosen.passed, chosen.scored, chosen.missing) == (1, 1, 1)
    with pytest.raises(ShaketableError, match="Did you mean 'tests'"):
        analyze_run(tmp_path, ReadOptions(score="test"))


def test_usage_that_is_repeated_is_counted_once(tmp_path):
    used = {"n_input_tokens": 400, "n_output_tokens": 30, "cost_usd": 0.4}
    write_trial(tmp_path, "t__1", agent_result=used, steps=[reply(100), reply(100), reply(200)])
    row = only_row(tmp_path)
    assert (row.model_calls, row.input_tokens, row.output_tokens) == (2, 300, 20)
    assert row.cost_usd == pytest.approx(0.3)


def test_the_steps_of_a_trial_hold_its_errors_and_may_carry_usage_over(tmp_path):
    first, second = (reply(100 * n, timestamp=f"2026-01-01T00:00:0{n}Z") for n in (1, 2))
    steps = [
        {"step_name": "one", "agent_result": {"n_input_tokens": 100, "cost_usd": 0.1}},
        {"step_name": "two", "agent_result": {"n_input_tokens": 300, "cost_usd": 0.3}},
    ]
    steps[1]["exception_info"] = failure("ApiOverloadedError")
    trial = write_trial(tmp_path, "t__1", 0.5, agent_result=None, step_results=steps)
    write_json(trial / "steps/one/agent/trajectory.json", {"steps": [first]})
    write_json(trial / "steps/two/agent/trajectory.json", {"steps": [first, second]})
    row = only_row(tmp_path)
    assert (row.outcome, row.score, row.episodes, row.input_tokens) == ("infrastructure_error", None, 2, 300)
    assert row.cost_usd == pytest.approx(0.3)


def test_a_transcript_has_output_once_and_follows_no_link_out(tmp_path):
    call = {"tool_call_id": "c", "function_name": "Bash", "arguments": {"command": "ls"}}
    seen = {"results": [{"source_call_id": "c", "content": "a.txt\n\n[stdout]\na.txt\n[metadata] {}"}]}
    trial = write_trial(tmp_path / "job", "t__1", steps=[reply(5, tool_calls=[call], observation=seen)])
    (tmp_path / "private").write_text("mine")
    (trial / "verifier").mkdir()
    (trial / "verifier/test-stdout.txt").symlink_to(tmp_path / "private")
    dataset = outputs.read(tmp_path / "job")
    *_, called, returned = dataset.transcript(dataset.rows[0])
    assert (called.input, returned.true) == ("ls", "a.txt")


@pytest.mark.parametrize("value", [None, [], "text", 1e999, -1, {"a": [1]}])
def test_any_field_may_hold_anything(tmp_path, value):
    write_trial(tmp_path, "t__1")
    file = write_trial(tmp_path, "t__2") / "result.json"
    result = json.loads(file.read_text())
    for key in (*result, "step_results", "exception_info", "started_at", "agent_info"):
        write_json(file, result | {key: value})
        assert sum(condition.trials for condition in analyze_run(tmp_path).conditions) == 2
