"""Tasks on their own images, which come from a real registry on loopback."""

import json
import os
import shutil

import pytest
from kit.cli import shaketable as command
from kit.engine import NEEDS_ENGINE
from kit.files import events, read_lines, rows, run, write_experiment, write_task
from kit.mcp import calling, write_shop_task
from kit.registry import DEBIAN_ROOT, debian_layer, layer, member, minimal_layer
from kit.server import running
from sandbox.bench import in_a_new_sandbox, needs_root
from sandbox.test_ordinary_user import as_user  # noqa: F401

import shaketable
from shaketable import execution
from shaketable.core.errors import ShaketableError
from shaketable.core.progress import Progress
from shaketable.sandbox.cache import cache_root
from shaketable.tasks.dockerfile import ARCHITECTURE
from shaketable.trial.preparing import TaskBuilder

pytestmark = pytest.mark.slow
PULL = '[settings]\nbase_image = "pull"\n'
ORACLE = f'{PULL}agent = "oracle"\n'
BOTH = f'{PULL}[factors]\nagent = ["oracle", "nop"]'
ON_BASE = "FROM base:1\nWORKDIR /app\n"
SAYS_VERSION = "#!/bin/bash\necho 0.$(cat /version) > /logs/verifier/reward.txt\n"


def version(number):
    return minimal_layer(), layer(member("version", content=str(number).encode()))


async def environment_of(folder, settings="", **task):
    write_task(folder / "task", **task)
    experiment = execution.load(write_experiment(folder, ORACLE + settings))
    trial = experiment.plan.trials(experiment.plan.block("task", 1))[0]
    return (await TaskBuilder(experiment, [], Progress()).build(trial)).environment


def scores(folder):
    return {row["condition"]["agent"]: row["score"] for row in rows(folder)}


def test_an_image_with_no_bash_python_or_glibc_runs_and_its_digest_is_kept(tmp_path, registry):
    digest = registry.push("base:1", minimal_layer())
    write_task(tmp_path / "task", dockerfile=ON_BASE)
    run(tmp_path, BOTH)
    assert scores(tmp_path) == {"oracle": 1, "nop": 0}
    started, ready, *_ = read_lines(tmp_path / "out/record/run.jsonl")
    assert started["image_digests"] == {"base:1": digest}
    assert (ready["image"]["digest"], ready["image"]["stand_in"]) == (digest, "")
    pages = "".join(page.read_text() for page in (tmp_path / "out").rglob("*.html"))
    assert f"base:1, at {digest}" in pages and "bash was added" in pages and "stood in for" not in pages


async def test_the_dockerfile_inherits_from_the_image_and_sees_none_of_the_host(tmp_path, registry):
    settings = {"Env": ["PATH=/kit:/bin", "A=from image"], "WorkingDir": "/srv/new", "User": "app"}
    servers = layer(member("etc/resolv.conf", content=b"nameserver builder\n"))
    registry.push("base:2", minimal_layer(), servers, Shell=["/bin/env", "B=shell", "sh", "-c"], **settings)
    dockerfile = (
        'ARG TAG=1\nFROM base:$TAG\nUSER root\nENV PATH=/more:$PATH\nRUN echo "$A, $B" > said\n'
        "COPY tree /tmp/\nCOPY tree/.hidden sub/renamed\n"
    )
    files = {"environment/tree/.hidden": "h", "environment/tree/deep/a b": "d"}
    environment = await environment_of(tmp_path, "task_args.TAG = 2", dockerfile=dockerfile, files=files)
    look = (
        'cat said; echo $PWD $PATH $HOME "$LANG" $(cat sub/renamed /tmp/.hidden /tmp/deep/*); stat -c %a /tmp'
    )
    said = await in_a_new_sandbox(environment, look)
    assert said.splitlines() == ["from image, shell", "/srv/new /more:/kit:/bin /root  hhd", "1777"]
    listed = await in_a_new_sandbox(environment, "echo /* /usr/* /usr/bin/* /etc/*")
    assert listed == (
        "/bin /dev /etc /logs /proc /root /srv /sys /tmp /usr /usr/bin /usr/libexec /usr/bin/env"
        " /etc/hostname /etc/hosts /etc/passwd /etc/resolv.conf"
    )
    if os.path.exists("/etc/resolv.conf"):
        assert "builder" not in await in_a_new_sandbox(environment, "cat /etc/resolv.conf", network=True)


async def test_the_entrypoint_starts_before_the_agent_and_not_for_grading(tmp_path, registry):
    script = 'sleep 0.1; touch /started; exec "$@"'
    registry.push("base:1", minimal_layer(), Entrypoint=["sh", "-c", script, "entrypoint"])
    environment = await environment_of(tmp_path, dockerfile=ON_BASE)
    await in_a_new_sandbox(environment, "[ -e /started ]")
    await in_a_new_sandbox(environment, "[ ! -e /started ]", grading=True)


@pytest.mark.parametrize(
    ("dockerfile", "listed"),
    [(None, "data"), ("FROM other AS a\nFROM other\n", ""), ("FROM other\nCOPY data /app/\n", "")],
)
async def test_docker_image_wins_over_a_dockerfile_as_in_harbor(tmp_path, registry, dockerfile, listed):
    registry.push("made/ready:1", minimal_layer(), WorkingDir="/app")
    task = {"config": '[environment]\ndocker_image = "made/ready:1"', "files": {"environment/data": ""}}
    environment = await environment_of(tmp_path, 'sandbox = "bubblewrap"', dockerfile=dockerfile, **task)
    assert await in_a_new_sandbox(environment, "[ $PWD = /app ]; ls") == listed
    assert not execution.load(tmp_path).notices


async def test_a_list_of_architectures_gives_this_machines(tmp_path, registry):
    ours, other = (
        registry.push("base:a", *version(1)),
        registry.push("base:b", *version(2), architecture="mips"),
    )
    listed = registry.push_list("base:1", {"mips": other, ARCHITECTURE: ours})
    environment = await environment_of(tmp_path, dockerfile=f"FROM base:gone@{listed}\n")
    assert await in_a_new_sandbox(environment, "cat /version") == "1"


@pytest.mark.parametrize(
    ("image", "dockerfile", "message"),
    [
        ({"User": "app"}, ON_BASE, "the USER of base:1, app: only Docker"),
        ({"User": "1000:0"}, f"{ON_BASE}RUN true\nUSER root\n", "line 3: RUN as 1000:0, the USER of base:1"),
        ({"OnBuild": ["RUN true"]}, ON_BASE, "the ONBUILD instructions of base:1"),
        ({"architecture": "mips"}, ON_BASE, "base:1 can't be pulled: it is for linux/mips"),
        ({"Env": 3}, ON_BASE, "its configuration is damaged"),
        ({}, "FROM base:9\n", "base:9 can't be pulled: .*manifest unknown"),
        ({}, "FROM scratch\n", "scratch is not the name of an image"),
    ],
)
async def test_what_cannot_be_honoured_is_refused_by_name(tmp_path, registry, image, dockerfile, message):
    registry.push("base:1", minimal_layer(), **image)
    with pytest.raises(ShaketableError, match=message):
        await environment_of(tmp_path, dockerfile=dockerfile)


async def test_an_image_with_no_shell_is_refused_by_name(tmp_path, registry):
    registry.push("base:1", layer(member("program")))
    with pytest.raises(ShaketableError, match="The image base:1 has no /bin/sh"):
        await environment_of(tmp_path, dockerfile=ON_BASE)


@pytest.mark.usefixtures("no_pages")
def test_a_run_keeps_its_digest_when_the_tag_moves_and_a_cached_image_needs_no_registry(tmp_path, registry):
    registry.push("base:1", *version(1))
    write_task(tmp_path / "task", dockerfile=ON_BASE, test=SAYS_VERSION)
    run(tmp_path, ORACLE)
    registry.push("base:1", *version(2))
    shutil.rmtree(cache_root())
    file = write_experiment(tmp_path, ORACLE, top="repeats = 2")
    assert shaketable.run_experiment(file, tmp_path / "new").conditions[0].mean_score.value == 0.2
    shaketable.run_experiment(file, tmp_path / "out")
    registry.stop()
    assert [row["score"] for row in rows(tmp_path)] == [0.1, 0.1]
    shaketable.regrade_run(tmp_path / "out")
    assert [row["score"] for row in rows(tmp_path)] == [0.1, 0.1]
    assert shaketable.replay_trial(tmp_path / "out", rows(tmp_path)[0]["trial"]).score == 0.1
    assert shaketable.run_experiment(file, tmp_path / "offline").conditions[0].mean_score.value == 0.2
    shutil.rmtree(cache_root())
    with pytest.raises(ShaketableError, match="base:1, which the run began with at sha256:"):
        shaketable.regrade_run(tmp_path / "out")


def test_a_missing_program_is_named_by_a_run_and_by_doctor(tmp_path, registry):
    (tmp_path / "bin").mkdir()
    for name in ("bwrap", "skopeo", "apt-get"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    env = os.environ | {"PATH": str(tmp_path / "bin")}
    assert "lacks umoci" in command("run", write_experiment(tmp_path, ORACLE), cwd=tmp_path, env=env).stderr
    done = command("doctor", cwd=tmp_path, env=env)
    assert done.returncode == 0 and "not installed: umoci" in done.stdout and "install umoci" in done.stdout


@needs_root
def test_an_ordinary_user_pulls_with_skopeos_own_settings(registry, as_user):  # noqa: F811
    home, run_module = as_user
    locked = member("locked", b"5", mode=0, uid=7), member("locked/file", content=b"42", mode=0, uid=7)
    registry.push("base:1", minimal_layer(), layer(*locked))
    (home / ".config/containers").mkdir(parents=True)
    shutil.copy(registry.settings, home / ".config/containers")
    write_task(home / "task", dockerfile=ON_BASE, solve="#!/bin/bash\ncp /locked/file /app/answer\n")
    done = run_module("shaketable", "run", str(write_experiment(home, BOTH)), "--out", "out")
    assert done.returncode == 0, done.stderr
    assert scores(home) == {"oracle": 1, "nop": 0}


@pytest.mark.skipif(not DEBIAN_ROOT.exists(), reason="scripts/with-docker makes the Debian root")
@pytest.mark.usefixtures("no_pages")
def test_an_audit_a_service_and_an_installed_agent_work_on_debian(tmp_path, registry, server):
    registry.push("python:3-slim", debian_layer())
    write_shop_task(tmp_path / "shop/task", "http")
    server.model = calling(("create_refund", {"order": "A-1"}))
    run(tmp_path / "shop", f'{PULL}model = "local"\ngrading = "live"\n{server.table()}')
    assert rows(tmp_path / "shop")[0]["score"] == 1

    write_task(tmp_path / "task", dockerfile="FROM python:3-slim\nWORKDIR /app\nRUN echo 42 > /opt/made\n")
    server.model = running("cat /usr/share/installed > answer; rm /usr/bin/curl; ! command -v gcc bwrap")
    from contract.test_trials import OWN_AGENT

    install = json.dumps(f"cp /opt/made /usr/share/installed; cat > /opt/own.py <<'END'\n{OWN_AGENT}END")
    own = f'[agents.own]\ninstall = {install}\ncommand = "python /opt/own.py"\n'
    run(tmp_path, f'{PULL}model = "local"\nagent = "own"\naudit = true\n{own}{server.table()}')
    assert rows(tmp_path)[0]["score"] == 1 and server.last_results() == [""]
    audits = b"".join(file.read_bytes() for file in (tmp_path / "out/record").glob("audit*/*"))
    assert events(tmp_path, "graded") and b"/app/answer" in audits


@pytest.mark.parametrize("sandbox", [pytest.param("docker", marks=NEEDS_ENGINE)])
def test_docker_takes_docker_image_too(tmp_path, no_pages, sandbox):
    config = '[environment]\ndocker_image = "python:3-slim"\nworkdir = "/app"'
    write_task(tmp_path / "task", config=config, dockerfile="FROM python:3-slim\nRUN false\n")
    run(tmp_path, f'{ORACLE}sandbox = "{sandbox}"')
    assert rows(tmp_path)[0]["score"] == 1
