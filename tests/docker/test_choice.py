"""Which tasks take Docker, and what a machine without either sandbox is told. No engine is needed."""

import pytest
from kit.files import run, write_experiment, write_task
from kit.macos import as_on_macos

from shaketable import ShaketableError, execution

NOP = '[settings]\nagent = "nop"\n'


@pytest.mark.parametrize(
    ("files", "why"),
    [
        ({"task.toml": 'agent.user = "app"'}, "agent.user other than root"),
        ({"environment/docker-compose.yaml": ""}, "environment/docker-compose.yaml"),
        (
            {"task.toml": 'environment.docker_image = "x"', "environment/Dockerfile": None},
            "the docker_image x",
        ),
        ({"environment/Dockerfile": "FROM a\nFROM b"}, "environment/Dockerfile, line 2: a second FROM"),
        (
            {"task.toml": "[verifier.environment]", "tests/Dockerfile": "FROM a\nADD . /tests"},
            "tests/Dockerfile, line 2: ADD",
        ),
    ],
)
def test_a_task_that_needs_docker_says_why(tmp_path, files, why):
    write_task(tmp_path / "task", files=files)
    assert f"task: runs in Docker, for {why}" in "\n".join(
        execution.load(write_experiment(tmp_path, NOP)).notices
    )
    with pytest.raises(
        ShaketableError, match=f"settings.sandbox: bubblewrap can't run task, which has {why}"
    ):
        execution.load(write_experiment(tmp_path, f'{NOP}sandbox = "bubblewrap"'))


def test_without_an_engine_nothing_is_recorded(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    with pytest.raises(ShaketableError, match="Docker"):
        run(tmp_path, f'{NOP}sandbox = "docker"')
    assert not (tmp_path / "out/trials.jsonl").exists()


@pytest.mark.slow
def test_planning_analysis_and_reports_need_nothing_of_linuxs(tmp_path):
    run(tmp_path, '[factors]\nagent = ["nop", "oracle"]')
    for command in (("plan", "experiment.toml"), ("analyze", "out"), ("report", "out", "--out", "site")):
        done = as_on_macos(*command, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    assert (tmp_path / "site/index.html").exists()
