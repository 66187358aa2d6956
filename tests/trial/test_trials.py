import asyncio
from dataclasses import replace

import pytest
from aiohttp import web
from kit.files import events, every_byte, read_lines, rows, run, write_experiment, write_task
from kit.server import running

import shaketable
from shaketable import execution
from shaketable.core.progress import Progress

ORACLE = '[settings]\nagent = "oracle"'


def test_the_oracle_passes_and_nop_fails(tmp_path):
    summary = run(tmp_path, '[factors]\nagent = ["nop", "oracle"]', top="repeats = 3")
    assert [(c.condition, c.passed, c.scored) for c in summary.conditions] == [
        ({"agent": "nop"}, 0, 3),
        ({"agent": "oracle"}, 3, 3),
    ]
    (contrast,) = summary.contrasts
    assert (contrast.baseline, contrast.difference.value, contrast.p_value) == (
        {"agent": "nop"},
        1,
        pytest.approx(0.083, abs=1e-3),
    )
    assert summary.complete and not summary.scripted
    assert shaketable.Summary.model_validate_json((tmp_path / "out/summary.json").read_bytes()) == summary


def test_a_row_has_the_documented_fields(tmp_path):
    run(tmp_path, '[factors]\nagent = ["oracle"]')
    (row,) = rows(tmp_path)
    expected = {
        "version": 1,
        "trial": f"task.1.{row['condition_id']}",
        "attempt": 1,
        "counted": True,
        "task": "task",
        "repeat": 1,
        "block": "task.1",
        "condition": {"agent": "oracle"},
        "outcome": "completed",
        "score": 1,
        "scores": {"reward": 1},
        "episodes": 1,
        "cost_usd": 0,
        "tool_calls": 0,
        "eligible_calls": 0,
        "faults_delivered": 0,
    }
    assert {name: row[name] for name in expected} == expected


def test_the_record_says_what_ran_where(tmp_path):
    summary = run(tmp_path, ORACLE, top="seed = 5")
    started, image, *_ = read_lines(tmp_path / "out/record/run.jsonl")
    assert (started["version"], started["plan"]["seed"], started["plan_hash"]) == (1, 5, summary.plan_hash)
    assert started["shaketable"] and started["machine"]["kernel"]
    assert events(tmp_path)[0]["task_hash"] == started["plan"]["tasks"]["task"]
    assert image["image"]["base_image"] == "python:3-slim"
    assert any("the base image in FROM python:3-slim" in notice for notice in summary.notices)


def test_a_block_shares_one_instance_and_blocks_differ(tmp_path):
    write_task(
        tmp_path / "task",
        config='[metadata.shaketable]\nseed_arg = "SEED"',
        dockerfile="FROM python:3-slim\nARG SEED=0\nRUN echo $SEED > /seed\n",
        test="cp /seed /logs/verifier/reward.txt",
    )
    run(tmp_path, '[factors]\nagent = ["nop", "oracle"]', top="repeats = 2")
    assert len({(row["repeat"], row["score"]) for row in rows(tmp_path)}) == 2
    assert len({row["score"] for row in rows(tmp_path)}) == 2
    assert all(row["score"] == events(tmp_path, row=row)[0]["block_seed"] for row in rows(tmp_path))


def test_a_team_shares_one_workspace_and_is_one_trial(tmp_path, server):
    write_task(tmp_path / "task", test="wc -l < /app/here > /logs/verifier/reward.txt")
    server.model = running("echo here >> /app/here")
    run(tmp_path, f'[settings]\nmodel = "local"\nteam_size = 5{server.table()}')
    (row,) = rows(tmp_path)
    assert (row["score"], row["tool_calls"]) == (5, 5)
    assert {event["agent"] for event in events(tmp_path, "agent_ended")} == set(range(5))


def test_one_members_outage_ends_the_teams_attempt(tmp_path, server):
    server.model = lambda _: web.Response(status=400) if len(server.requests) == 3 else asyncio.sleep(600)
    run(tmp_path, f'[settings]\nmodel = "local"\nteam_size = 3{server.table()}')
    assert (rows(tmp_path)[0]["outcome"], rows(tmp_path)[0]["score"]) == ("infrastructure_error", None)


async def test_each_episode_starts_from_the_last_and_scores_are_averaged(tmp_path):
    write_task(
        tmp_path / "task", solve="echo >> /app/days", test="wc -l < /app/days > /logs/verifier/reward.txt"
    )
    experiment = execution.load(write_experiment(tmp_path, ORACLE))
    task = experiment.tasks["task"]
    experiment = replace(experiment, tasks={"task": replace(task, episodes=task.episodes * 3)})
    await execution.run_and_report(experiment, tmp_path / "out", 1, Progress(), yes=False)
    assert [event["score"] for event in events(tmp_path, "graded")] == [1, 2, 3]
    assert (rows(tmp_path)[0]["episodes"], rows(tmp_path)[0]["score"]) == (3, 2)


def test_the_pass_threshold_applies_to_the_primary_score(tmp_path):
    write_task(
        tmp_path / "task", test="""echo '{"style": 0.1, "facts": 0.75}' > /logs/verifier/reward.json"""
    )
    summary = run(tmp_path, f'{ORACLE}\nprimary_score = "facts"\n[factors]\npass_threshold = [0.75, 0.8]')
    assert [(c.passed, c.mean_score.value) for c in summary.conditions] == [(1, 0.75), (0, 0.75)]
    assert summary.conditions[0].mean_scores == {"style": 0.1, "facts": 0.75}


def test_a_secret_that_a_verifier_prints_is_not_recorded(tmp_path, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", 'judge/"secret"-0123456789')
    config = '[verifier.env]\nKEY = "${JUDGE_KEY}"'
    write_task(tmp_path / "task", config=config, test="echo $KEY | tee /logs/verifier/reward.txt")
    run(tmp_path, f'{ORACLE}\nallow_env = ["JUDGE_KEY"]')
    assert events(tmp_path, "graded")[0]["output"] == "[redacted]\n"
    assert not any(b"0123456789" in content for content in every_byte(tmp_path / "out").values())


def test_a_task_that_cannot_be_built_stops_before_any_model_call(tmp_path, server):
    write_task(tmp_path / "task", dockerfile="FROM python:3-slim\nRUN echo no such tool; false\n")
    with pytest.raises(shaketable.ShaketableError, match=r"(?s)line 2.*no such tool"):
        run(tmp_path, f'[settings]\nmodel = "local"{server.table()}')
    assert not server.requests


def test_editing_the_tests_during_a_run_changes_no_score(tmp_path, server):
    model = server.model

    def editing(body):
        (tmp_path / "task/tests/test.sh").write_text("echo 0 > /logs/verifier/reward.txt")
        return model(body)

    server.model = editing
    summary = run(tmp_path, f'[settings]\nmodel = "local"{server.table()}', top="repeats = 3", jobs=1)
    assert summary.conditions[0].passed == 3


async def test_a_notebook_can_await_a_run(tmp_path):
    summary = await shaketable.run_experiment_async(write_experiment(tmp_path, ORACLE), tmp_path / "out")
    assert summary == shaketable.analyze_run(tmp_path / "out")
