"""Whole trials, which must come out alike in every sandbox."""

import pytest
from kit.engine import SANDBOXES
from kit.files import events, rows, run, write_task
from kit.harbor_tasks import with_separate_verifier, with_steps
from kit.server import running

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


OWN_AGENT = """import json, os, subprocess, sys, urllib.request
tool = {"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}
messages = [{"role": "user", "content": sys.stdin.read()}]
while True:
    body = json.dumps({"model": os.environ["AGENT_MODEL"], "messages": messages, "tools": [tool]}).encode()
    key = {"Authorization": "Bearer " + os.environ["AGENT_API_KEY"]}
    request = urllib.request.Request(os.environ["AGENT_BASE_URL"] + "/chat/completions", body, key)
    messages.append(json.load(urllib.request.urlopen(request))["choices"][0]["message"])
    for call in messages[-1].get("tool_calls") or sys.exit():
        said = subprocess.getoutput(json.loads(call["function"]["arguments"])["command"])
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": said})
"""


def test_an_outside_agent_meets_a_stale_file_through_the_gateway(tmp_path, sandbox, server):
    write_task(
        tmp_path / "task",
        config='[metadata.shaketable]\nstale_files = { "/app/conf" = "old" }\ngraded_paths = ["/app"]',
        dockerfile="FROM python:3-slim\nWORKDIR /app\nRUN echo 42 > conf\n",
        files={"old": "41\n"},
    )
    server.model = running("cat conf", "cat conf | tee answer")
    run(
        tmp_path,
        f"""[settings]
sandbox = "{sandbox}"
agent = "own"
model = "local"
faults = "stale"
[profiles.stale]
kinds = ["stale_file"]
at_call = 1
[agents.own]
install = '''cat > /opt/own.py <<"END"\n{OWN_AGENT}END'''
command = "python /opt/own.py"
tools = {{ bash = "command" }}
{server.table()}""",
    )
    (row,) = rows(tmp_path)
    assert server.last_results() == ["41", "42"]
    assert (row["outcome"], row["score"], row["tool_calls"], row["faults_delivered"]) == (
        "completed",
        1,
        2,
        1,
    )
