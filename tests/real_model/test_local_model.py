"""The example in examples/local-model, run as its README says. Nothing here depends on the model's score."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path

import pytest
from kit.cli import shaketable, wait_until
from kit.files import events, rows

EXAMPLE = Path(__file__).parents[2] / "examples" / "local-model"
MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
REPEATS = 3
SEED = 16  # which puts an error on the first call of a trial, so one call a trial is enough


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_ready(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


@pytest.fixture
def model_port(tmp_path):
    """Starts from an empty cache, as a new user does, and leaves none of its 1.3 GB behind."""
    port, log = free_port(), tmp_path / "serve.log"
    with tempfile.TemporaryDirectory(dir=tmp_path) as home, log.open("w") as output:
        serving = subprocess.Popen(
            [EXAMPLE / "serve", str(port)],
            env=os.environ | {"SHAKETABLE_HOME": home},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            wait_until(lambda: serving.poll() is not None or is_ready(port), patience_sec=600)
            assert serving.poll() is None, log.read_text()
            yield port
        finally:
            with suppress(ProcessLookupError):
                os.killpg(serving.pid, signal.SIGKILL)
            serving.wait()
            print(log.read_text()[-3000:])


def example_on(port, folder):
    """A short copy of the example."""
    experiment = shutil.copytree(EXAMPLE, folder / "example") / "experiment.toml"
    text = experiment.read_text()
    for old, new in ("127.0.0.1:8080", f"127.0.0.1:{port}"), ("= 20", f"= {REPEATS}"), ("= 7", f"= {SEED}"):
        assert text.count(old) == 1
        text = text.replace(old, new)
    experiment.write_text(text)
    return experiment


@pytest.mark.slow
def test_a_real_model_runs_clean_against_moderate(tmp_path, model_port):
    done = shaketable("run", example_on(model_port, tmp_path), "--out", "out", cwd=tmp_path, timeout=900)
    print(done.stdout)
    assert done.returncode == 0, done.stderr

    trials = [row for row in rows(tmp_path) if row["counted"]]
    for trial in trials:
        assert trial["score"] in (0, 1), trial
        assert not trial["scripted"]
        answers = events(tmp_path, "model_answered", trial)
        assert {answer["model"] for answer in answers} == {MODEL}
        from_server = [answer["envelope"]["usage"] for answer in answers]
        assert trial["input_tokens"] == sum(usage["prompt_tokens"] for usage in from_server) > 0
        assert trial["output_tokens"] == sum(usage["completion_tokens"] for usage in from_server) > 0

    clean = [trial for trial in trials if trial["condition"] == {"faults": "clean"}]
    moderate = [trial for trial in trials if trial["condition"] == {"faults": "moderate"}]
    assert len(clean) == len(moderate) == REPEATS
    assert sum(trial["tool_calls"] for trial in clean) > 0
    assert sum(trial["faults_scheduled"] + trial["faults_delivered"] for trial in clean) == 0
    assert sum(trial["faults_delivered"] for trial in moderate) > 0

    assert json.loads((tmp_path / "out/summary.json").read_text())
    report = (tmp_path / "out/report/index.html").read_text()
    assert "clean" in report and "moderate" in report


@pytest.mark.parametrize(("agent", "score"), [("oracle", 1), ("nop", 0)])
def test_the_task_is_passed_by_its_solution_and_not_by_doing_nothing(tmp_path, agent, score):
    experiment = tmp_path / "experiment.toml"
    shutil.copytree(EXAMPLE / "tidy-up", tmp_path / "task")
    experiment.write_text(f'tasks = ["./task"]\nrepeats = 1\n[settings]\nagent = "{agent}"\n')
    done = shaketable("run", experiment, "--out", "out", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert [row["score"] for row in rows(tmp_path)] == [score]
