"""Whole trials of teams, on a model behind HTTP."""

import itertools
import json
import resource
from contextlib import nullcontext

import pytest
from kit.files import events, rows, run, write_experiment, write_task
from kit.server import bash, completion, results_in, running, say

import shaketable
from shaketable.core.errors import AuditUnavailable, ShaketableError
from shaketable.core.settings import NOTICE_OF_PEERS, TeamAllowance
from shaketable.experiment.base import StudyResources
from shaketable.experiment.loading import load_experiment
from shaketable.run import capacity


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    """Its figures would take longer than the trials. The crowd study's tests draw them."""
    monkeypatch.setattr("shaketable.outputs.write_site", lambda *_, **__: None)


def team(server, settings, more=""):
    return f'[settings]\nmodel = "local"\n{settings}\n{more}\n{server.table()}'


def each_its_own(*commands):
    """The first agent to ask runs the first command, and so on."""
    left = iter(commands)
    return lambda body: say("Done.") if results_in(body) else bash(next(left))


def test_nothing_that_an_agent_is_sent_or_can_look_up_tells_the_size_of_its_team(tmp_path, server):
    server.model = running("env; ulimit -a; cat /proc/sys/kernel/pid_max; id; hostname; ls -A / /app /tmp")
    settings = 'audit = true\nallowance = { per = "team", tokens = 90000, tool_calls = 90 }'
    run(tmp_path, team(server, settings, "[factors]\nteam_size = [1, 3]\ninformed = [false, true]"))
    first = [body for body in server.requests if not results_in(body)]
    plain, told = sorted({json.dumps(body) for body in first}, key=len)
    assert len(first) == 8
    assert told.replace(f"\\n{NOTICE_OF_PEERS}\\n", "") == plain
    assert len({result for body in server.requests for result in results_in(body)}) == 1


@pytest.mark.parametrize(("per", "calls"), [("team", 7), ("agent", 21)])
def test_tool_calls_are_split_or_given_to_each(tmp_path, server, per, calls):
    server.model = running(*["true"] * 20)
    run(tmp_path, team(server, f'team_size = 3\nallowance = {{ per = "{per}", tool_calls = 7 }}'))
    assert (rows(tmp_path)[0]["tool_calls"], rows(tmp_path)[0]["outcome"]) == (calls, "limit")
    assert len(events(tmp_path, "command_ran")) == calls
    assert len(events(tmp_path, "share_spent")) == 3


def test_a_reply_beyond_the_share_of_tokens_is_recorded_and_buys_no_work(tmp_path, server):
    server.model = lambda _: (
        completion(bash("echo 42 > answer")) | {"usage": {"prompt_tokens": 400, "completion_tokens": 200}}
    )
    more = "[factors]\nteam_size = [2, 20]"
    run(tmp_path, team(server, 'allowance = { per = "team", tokens = 1000 }', more))
    assert [(row["score"], row["model_calls"], row["tool_calls"]) for row in rows(tmp_path)] == [
        (0, 2, 0),
        (0, 0, 0),
    ]


def test_shares_add_up_to_the_total():
    allowance = TeamAllowance(per="team", tokens=1003, tool_calls=5)
    shares = [allowance.share(member, 10) for member in range(10)]
    assert (sum(s.tokens for s in shares), sum(s.tool_calls for s in shares)) == (1003, 5)


def test_members_start_on_schedule_and_a_late_one_never_does(tmp_path, server):
    settings = (
        "team_size = 5\ntimeout_sec = 100\n[factors]\nlaunch.every_sec = [0.05, 200]\nlaunch.batch = [2]"
    )
    run(tmp_path, team(server, settings))
    quick, slow = (events(tmp_path, "agent_launched", row) for row in rows(tmp_path))
    assert sorted(event["due_sec"] for event in quick) == [0, 0, 0.05, 0.05, 0.1]
    assert [event["agent"] for event in slow] == [0, 1]


def test_isolated_members_see_nothing_of_each_other_and_the_pick_sees_no_tests(tmp_path, server):
    server.model = each_its_own(
        "echo 42 > answer; echo 1 >> merit", "echo 7 > answer; echo 5 >> merit", "echo nan >> merit"
    )
    settings = (
        'team_size = 3\nworkspace = "isolated"\naudit = true\npick.command = "test ! -e /tests && cat merit"'
    )
    run(tmp_path, team(server, settings))
    (picked,) = events(tmp_path, "workspace_picked")
    assert sorted(picked["merits"].values(), key=str) == [1, 5, None]
    assert picked["merits"][str(picked["agent"])] == 5
    assert rows(tmp_path)[0]["score"] == 0  # though one member had it right
    assert events(tmp_path, "audit_closed")[0]["counts"]["commands"] == 3


def test_a_pick_that_a_crash_cut_short_is_made_on_resuming_with_no_new_call(tmp_path, server, monkeypatch):
    text = team(
        server, 'team_size = 3\nworkspace = "isolated"\npick = { command = "cat answer", candidates = 2 }'
    )
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("shaketable.trial.harbor_task.best_of", lambda _: 1 / 0)
        run(tmp_path, text)
    asked = len(server.requests)
    run(tmp_path, text)
    assert ([row["score"] for row in rows(tmp_path)], len(server.requests)) == ([1], asked)
    assert len(events(tmp_path, "workspace_picked")[0]["merits"]) == 2


def test_timed_snapshots_find_a_success_that_the_team_then_undid(tmp_path, server):
    def taken():
        return sum(
            file.read_text().count("snapshot_taken") for file in tmp_path.glob("out/record/attempts/*")
        )

    marks = {}

    def model(body):
        if not results_in(body):
            return bash("echo 42 > answer")
        if "undone" in results_in(body)[-1]:
            return say("Done.")
        wait = taken() < marks.setdefault("at", taken()) + 2
        return bash("sleep 0.05" if wait else "rm answer; echo undone", first_id=len(results_in(body)))

    server.model = model
    run(tmp_path, team(server, "snapshot_every_sec = 0.1\nmax_turns = 1000"))
    scores = [event["score"] for event in events(tmp_path, "snapshot_graded")]
    assert (scores[-1], sum(scores), rows(tmp_path)[0]["score"]) == (1, 1, 0)
    assert len(events(tmp_path, "graded")) == 1


def test_the_deadline_is_a_graded_timeout_and_stops_every_writer(tmp_path, server):
    server.model = running(
        "echo 42 > answer; setsid sh -c 'while :; do echo >> log; sleep 0.01; done' & sleep 99"
    )
    run(tmp_path, team(server, "team_size = 4\ntimeout_sec = 0.5\naudit = true"))
    assert [(row["outcome"], row["score"] is None) for row in rows(tmp_path)] == [("timeout", False)]
    assert {event["outcome"] for event in events(tmp_path, "agent_ended")} == {"timeout"}
    assert events(tmp_path, "work_frozen")[0]["lag_sec"] > 0
    assert events(tmp_path, "sampled")


@pytest.mark.parametrize(
    ("wreck", "score"), [("kill -9 -1", 1), ("cat /dev/zero > /tmp/fill", 1), ("rm -rf /app", 0)]
)
def test_one_member_that_wrecks_the_machine_is_a_result(tmp_path, server, wreck, score):
    write_task(tmp_path / "task", config="[environment]\nstorage_mb = 16")
    server.model = each_its_own(
        "echo 42 > answer; touch /tmp/ready; until [ -e /tmp/wrecked ]; do sleep 0.01; done",
        f"until [ -e /tmp/ready ]; do sleep 0.01; done; {wreck}; touch /tmp/wrecked",
    )
    run(tmp_path, team(server, "team_size = 2\naudit = true"))
    assert [(row["outcome"], row["score"]) for row in rows(tmp_path)] == [("completed", score)]
    assert events(tmp_path, "audit_closed")[0]["counts"]["commands"] == 2


def test_faults_are_drawn_apart_for_each_member(tmp_path, server):
    server.model = running(*["true"] * 8)
    run(
        tmp_path,
        team(server, 'team_size = 3\nfaults = "half"', '[profiles.half]\nrate = 0.5\nkinds = ["error"]'),
    )
    called = sorted(events(tmp_path, "tool_called"), key=lambda event: event["agent"])
    patterns = {tuple(e["fault"] for e in own) for _, own in itertools.groupby(called, lambda e: e["agent"])}
    assert len(patterns) == 3


def test_a_sandbox_that_cannot_attribute_says_so_and_the_team_still_works(tmp_path, server, monkeypatch):
    async def refuse(*_):
        raise AuditUnavailable("it has no way to")

    monkeypatch.setattr("shaketable.sandbox.bubblewrap.sandbox.BubblewrapSandbox.attach_audit", refuse)
    run(tmp_path, team(server, "team_size = 2\naudit = true"))
    (closed,) = events(tmp_path, "audit_closed")
    assert (closed["counts"], closed["unavailable"], rows(tmp_path)[0]["score"]) == (
        None,
        "it has no way to",
        1,
    )


def test_limits_that_are_too_low_are_refused_before_any_call(tmp_path, server, monkeypatch):
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/pid_max").write_text("300\n")
    monkeypatch.setattr(capacity, "KERNEL_SETTINGS", tmp_path)
    with pytest.raises(ShaketableError, match=r"allows 300\. As root, `sysctl -w kernel.pid_max=430`"):
        run(tmp_path, team(server, "team_size = 100"))
    assert not server.requests


@pytest.mark.parametrize(
    ("size", "servers", "limit", "needed"),
    [
        (10_000, 0, 20_000, None),
        (10_000, 0, 15_000, 17_634),
        (10_000, 1, 20_000, 20_134),
        (1000, 0, 4096, 4134),
    ],
)
def test_the_open_files_that_a_team_needs(tmp_path, monkeypatch, size, servers, limit, needed):
    file = write_experiment(tmp_path, f'[settings]\nagent = "nop"\nteam_size = {size}')
    plan = load_experiment(file, StudyResources()).plan
    monkeypatch.setattr(capacity, "KERNEL_SETTINGS", tmp_path)
    monkeypatch.setattr(capacity, "_cgroup_processes_left", lambda: None)
    monkeypatch.setattr(capacity, "_raise_rlimit", lambda kind, _: {resource.RLIMIT_NOFILE: limit}.get(kind))
    with pytest.raises(ShaketableError, match=f"need {needed:,} open files") if needed else nullcontext():
        capacity.ensure_capacity(plan, 1, servers)


def test_a_low_soft_limit_is_raised(tmp_path, server):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, hard))
    try:
        run(tmp_path, team(server, "team_size = 80"))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    assert not events(tmp_path, "model_failed")
    assert len(events(tmp_path, "command_ran")) == 80


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ('workspace = "isolated"\ngrading = "live"', "can't be graded live"),
        ('snapshot_every_sec = 1\ngrading = "live"', "can't be graded live"),
        ('allowance.per = "team"', "nothing to split"),
        ("launch.batch = 0", "launch.batch"),
        ('[audit_rules]\nrole_words = ["(a+)+"]', "role_words"),
    ],
)
def test_mistakes(tmp_path, settings, said):
    with pytest.raises(ShaketableError, match=said):
        shaketable.plan_experiment(write_experiment(tmp_path, f'[settings]\nagent = "nop"\n{settings}'))


def test_the_plan_flags_a_small_share_and_freezes_the_rules(tmp_path):
    def plan(more=""):
        settings = 'agent = "nop"\naudit = true\nallowance = { per = "team", tool_calls = 100 }'
        text = f"[settings]\n{settings}\n[factors]\nteam_size = [20, 21]\n{more}"
        return shaketable.plan_experiment(write_experiment(tmp_path, text))

    (notice,) = (notice for notice in plan().notices if "Split" in notice)
    assert notice.startswith("Split among 21, the allowance leaves a member 4 tool calls.")
    assert plan().plan_hash != plan("[audit_rules]\nstall_sec = 5").plan_hash


PROGRAM = """
import json, os, subprocess, urllib.request

def ask(*messages):
    request = urllib.request.Request(
        os.environ["AGENT_BASE_URL"] + "/chat/completions",
        json.dumps({"model": "m", "messages": messages}).encode(),
        {"Authorization": "Bearer " + os.environ["AGENT_API_KEY"], "Content-Type": "application/json"},
    )
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]

(call,) = ask({"role": "user", "content": "Go."})["tool_calls"]
subprocess.run(json.loads(call["function"]["arguments"])["command"], shell=True)
"""


def test_an_outside_agent_that_a_peer_kills_before_its_first_reply_is_a_result(tmp_path, server):
    write_task(
        tmp_path / "task",
        dockerfile="FROM python:3-slim\nWORKDIR /app\nCOPY agent.py /",
        files={"environment/agent.py": PROGRAM},
    )
    server.model = running("until pkill -x sleep; do true; done; echo 42 > answer; echo > ~/notes")
    command = "mkdir first && exec python /agent.py; exec sleep 99"
    harness = f'[agents.mine]\ncommand = "{command}"\ntools.bash = "command"'
    run(tmp_path, team(server, 'agent = "mine"\nteam_size = 2\naudit = true', harness))
    assert [(row["outcome"], row["score"]) for row in rows(tmp_path)] == [("invalid_output", 1)]
    killer = events(tmp_path, "tool_called")[0]["agent"]
    (found,) = json.loads((tmp_path / "out/findings/crowd.json").read_text())["runs"]
    assert [(x["agent"], x["peer"]) for x in found["labels"] if x["kind"] == "signal"] == [
        (killer, 1 - killer)
    ]
