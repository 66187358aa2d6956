"""What an agent is shown when it looks around, from the model server's side."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from kit.files import rows, run, write_task
from kit.server import running

import shaketable

MARK = "quokka"  # in every name and content that the agent must not see
LOOKS = {
    "environment": ("env; cat /proc/[0-9]*/environ", "HOME=/root"),
    "processes": ("cat /proc/[0-9]*/{cmdline,comm,cgroup}; ls -l /proc/[0-9]*/{cwd,exe,fd/}", "init"),
    "maps": ("cat /proc/[0-9]*/maps", "bash"),
    "mounts": ("cat /proc/mounts /proc/{1,self}/mountinfo", "overlay"),
    "names": ("find /* -maxdepth 4 -path /proc -prune -o -print | grep -i 'quok[k]a\\|shake[t]able'", ""),
    "contents": ("grep -rlsi 'quok[k]a' /app /etc /home /logs /opt /root /tmp /tests /solution", ""),
    "folders": ("find /tests /solution /home /root /proc/1/root/ -mindepth 1", ""),
    "the package": ('python -c \'import importlib.util as u; print(u.find_spec("shake" "table"))\'', "None"),
}


def write_study(folder, server):
    files = {"tests/expected": MARK, "solution/solve.sh": f"echo {MARK}"}
    write_task(folder / f"{MARK}-task", files=files)
    (folder / f"{MARK}.toml").write_text(
        f'name = "{MARK}"\ntasks = ["./{MARK}-task"]\n[settings]\nmodel = "{MARK}"\n'
        f'[factors]\nfaults = ["{MARK}"]\n[profiles.{MARK}]\nrate = 0\n'
        + server.table('api_key_env = "MODEL_KEY"', name=MARK)
    )
    server.model = running(*(f"({command}) 2>/dev/null; echo looked" for command, _ in LOOKS.values()))
    return folder / f"{MARK}.toml"


def outputs(server):
    """Without the line that gives the exit code."""
    return [result.partition("\n")[2].strip() for result in server.last_results()]


def assert_nothing_was_seen(server, *paths):
    seen = dict(zip(LOOKS, outputs(server), strict=True))
    for look, (_, expected) in LOOKS.items():
        assert seen[look].endswith("looked") and "left out" not in seen[look]
        assert expected in seen[look], look
        for secret in (MARK, "shaketable", *map(str, paths)):
            assert secret.lower() not in seen[look].lower(), look
    assert seen["contents"] == seen["names"] == seen["folders"] == "looked"
    assert MARK not in json.dumps(server.requests)
    assert server.headers[0]["Authorization"] == f"Bearer {MARK}-key-0123456789"


def test_the_agent_sees_nothing_of_the_experiment(tmp_path, server, monkeypatch, shaketable_home):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/diary").write_text(MARK)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MODEL_KEY", f"{MARK}-key-0123456789")
    monkeypatch.chdir(tmp_path)
    shaketable.run_experiment(write_study(tmp_path, server), tmp_path / f"{MARK}-out")
    assert_nothing_was_seen(server, tmp_path, shaketable_home, Path(shaketable.__file__).parents[2])


def run_with_more_in_usr(added, *arguments, **variables):
    """The command line, in a mount namespace of its own where /usr also holds what `added` does."""
    (work := added.with_name("work")).mkdir()
    options = f"userxattr,lowerdir=/usr,upperdir={added},workdir={work}"
    mount = f'mount -t overlay overlay -o {options} /usr || exit 77; exec "$@"'
    unshare = ["unshare", "-m"] if os.geteuid() == 0 else ["unshare", "-mr"]
    argv = [*unshare, "sh", "-c", mount, "sh", sys.executable, "-m", "shaketable", *arguments]
    done = subprocess.run(argv, env=os.environ | variables, cwd="/", capture_output=True, text=True)
    if done.returncode == 77 or done.stderr.startswith("unshare:"):
        pytest.skip("nothing can be laid over /usr here")
    return done


@pytest.mark.slow
@pytest.mark.parametrize("place", ["lib/python3/dist-packages", "share/tools", "local/lib/tools"])
def test_nothing_is_seen_when_everything_lies_in_usr(tmp_path, server, place):
    added = tmp_path / "usr"
    shutil.copytree(Path(shaketable.__file__).parent, added / place / "shaketable")
    (added / f"share/{MARK}-home").mkdir(parents=True)
    file = write_study(added / "share", server)
    done = run_with_more_in_usr(
        added,
        *("run", f"/usr/share/{file.name}", "--out", f"/usr/share/{MARK}-out"),
        PYTHONPATH=f"/usr/{place}",
        HOME=f"/usr/share/{MARK}-home",
        SHAKETABLE_HOME=str(tmp_path / "data"),
        MODEL_KEY=f"{MARK}-key-0123456789",
    )
    assert done.returncode == 0, done.stderr
    assert_nothing_was_seen(server)


@pytest.mark.slow
def test_a_cache_in_usr_is_refused_by_name(tmp_path):
    (tmp_path / "usr/share").mkdir(parents=True)
    done = run_with_more_in_usr(tmp_path / "usr", "doctor", SHAKETABLE_HOME="/usr/share/data")
    assert done.returncode == 1
    assert "Set SHAKETABLE_HOME to a folder outside /usr" in done.stdout


@pytest.mark.parametrize(
    ("setting", "config", "agent", "verifier"),
    [
        ("false", "", False, True),
        ("true", "", True, True),
        ("true", "[environment]\nallow_internet = false", False, False),
        ("true", '[verifier]\nnetwork_mode = "no-network"', True, False),
    ],
)
def test_who_has_the_network(tmp_path, server, setting, config, agent, verifier):
    port = server.url.split(":")[2].partition("/")[0]
    reach = f"(: > /dev/tcp/127.0.0.1/{port}) 2>/dev/null && echo 1 || echo 0"
    write_task(tmp_path / "task", config=config, test=f"#!/bin/bash\n({reach}) > /logs/verifier/reward.txt")
    server.model = running(reach)
    run(tmp_path, f'[settings]\nmodel = "local"\nnetwork = {setting}{server.table()}')
    assert (int(outputs(server)[0]), rows(tmp_path)[0]["score"]) == (agent, verifier)


def test_a_verifiers_variable_reaches_only_the_verifier(tmp_path, server, monkeypatch):
    monkeypatch.setenv("BONUS", "0.625")
    config = '[verifier.env]\nBONUS = "${BONUS}"'
    write_task(tmp_path / "task", config=config, test="echo $BONUS > /logs/verifier/reward.txt")
    server.model = running("echo ${BONUS:-unset}")
    run(tmp_path, f'[settings]\nmodel = "local"\nallow_env = ["BONUS"]{server.table()}')
    assert (outputs(server)[0], rows(tmp_path)[0]["score"]) == ("unset", 0.625)
