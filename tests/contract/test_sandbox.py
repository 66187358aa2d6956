"""What the engine may ask of any sandbox."""

import asyncio
import math
import tarfile
from contextlib import closing

import pytest
from kit.engine import SANDBOXES
from kit.files import write_experiment, write_task
from sandbox.bench import sh, until

from shaketable import execution
from shaketable.core.errors import SandboxError
from shaketable.core.plan import Trial
from shaketable.core.progress import Progress
from shaketable.core.sandbox import OUTPUT_LIMIT
from shaketable.faults.stale_files import StaleFiles, StaleFileSwap
from shaketable.sandbox.archive import pack_files
from shaketable.tasks.task import Artifact
from shaketable.trial.artifacts import collect, deliver
from shaketable.trial.preparing import TaskBuilder

DOCKERFILE = """FROM python:3-slim
ENV FROM_IMAGE=yes
WORKDIR /app
RUN mkdir -p docs/deep was-folder && echo old > note && echo page > docs/deep/page && touch was-file doomed \\
 && touch was-folder/inner && echo true > conf && echo kept > /etc/kit.conf
"""
CONFIG = '[environment]\nmemory_mb = 200\nenv = { FROM_TASK = "a b" }'
NO_SLEEPER = "! grep -qsa 'sleep.98[7]' /proc/[0-9]*/cmdline"


@pytest.fixture(scope="module", params=SANDBOXES)
def environment(request, shaketable_home, tmp_path_factory):
    folder = tmp_path_factory.mktemp("contract")
    write_task(folder / "task", dockerfile=DOCKERFILE, config=CONFIG)
    experiment = execution.load(
        write_experiment(folder, f'[settings]\nagent = "nop"\nsandbox = "{request.param}"')
    )
    trial = Trial(experiment.plan.block("task", 1), experiment.plan.conditions[0])
    stage = asyncio.run(TaskBuilder(experiment, [], Progress()).build(trial))
    assert stage.image.sandbox == request.param
    return stage.environment


@pytest.fixture
async def box(environment):
    async with environment.start(network=False) as sandbox:
        yield sandbox


async def test_a_command_is_a_new_bash_with_no_input(box):
    done = await box.run(
        "cat; echo $FROM_IMAGE $FROM_TASK $PWD; echo -n err >&2; cd /; X=1; exit 3", timeout_sec=30
    )
    assert (done.output, done.exit_code, done.killed_for) == ("yes a b /app\nerr", 3, None)
    assert await sh(box, 'echo "$X$PWD $GIVEN"', env={"GIVEN": "it's\n$here"}) == "/app it's\n$here"
    assert await sh(box, f": {'x' * 200_000}\necho long") == "long"
    assert await sh(box, "grep -c : /proc/net/dev") == "1"
    await sh(box, "rm -r /app")
    assert await sh(box, "pwd") == "/"


async def test_long_output_keeps_both_ends(box):
    output = await sh(box, "seq 300000")
    assert output.startswith("1\n2\n") and output.endswith("\n300000") and len(output) <= OUTPUT_LIMIT
    assert "1,988,895 bytes" in output


async def test_a_background_process_outlasts_its_command_and_may_go_on_printing(box):
    await sh(box, f"({until('[ -e go ]')}; echo a; sleep 0.1; echo b; touch done) &")
    await sh(box, f"touch go; {until('[ -e done ]')}")


async def test_a_command_that_runs_out_of_time_or_is_abandoned_dies_with_its_children(box):
    done = await box.run("timeout 999 sleep 987 & echo begun; sleep 987", timeout_sec=0.7)
    assert (done.killed_for, done.output) == ("timeout", "begun\n")
    running = asyncio.create_task(box.run("touch begun; sleep 987", timeout_sec=math.inf))
    await sh(box, until("[ -e begun ]"))
    running.cancel()
    await asyncio.wait([running])
    await sh(box, until(NO_SLEEPER))


async def test_the_sandbox_outlives_a_command_that_kills_everything_or_takes_too_much_memory(box):
    await box.run("kill -9 -1; kill -9 1; kill -9 $PPID", timeout_sec=30)
    hog = await box.run("python -c 'import time; a = b\"x\" * (400 << 20); time.sleep(30)'", timeout_sec=60)
    assert hog.killed_for == "memory"
    assert await sh(box, "cat note") == "old"


async def test_a_private_folder_is_new_and_is_gone_afterwards(box, tmp_path):
    (tmp_path / "given").write_text("secret")
    tests, logs = (
        await box.folder(pack_files([(tmp_path / "given", "given")], tmp_path / "tar")),
        await box.folder(),
    )
    await sh(box, "mkdir -p /tests; touch /tests/planted; rm -rf /logs; mkdir -p /x/verifier; ln -s /x /logs")
    await sh(box, "echo 1 > /logs/verifier/planted")
    script = "ls /tests; cd /logs/verifier; cp /tests/given copy; ln -s copy link"
    assert await sh(box, script, private={"/tests": tests, "/logs/verifier": logs}) == "given"
    assert (logs.read("copy", 6), logs.read("planted", 6)) == (b"secret", None)
    for name, limit, problem in (("link", 6, "not a plain file"), ("copy", 5, "larger than")):
        with pytest.raises(ValueError, match=problem):
            logs.read(name, limit)
    await sh(box, "[ ! -e /tests/given ] && [ ! -e /logs/verifier/copy ]")


async def test_a_command_keeps_its_private_folder_while_others_use_the_same_path(box, tmp_path):
    archives = {}
    for word in ("same", "other"):
        (tmp_path / word).write_text(word)
        archives[word] = pack_files([(tmp_path / word, "given")], tmp_path / f"{word}.tar")

    async def with_solution(word, script):
        return await sh(box, script, private={"/solution": await box.folder(archives[word])})

    waits = "touch began; until [ -e go ]; do sleep 0.05; done; cat /solution/given"
    first = asyncio.create_task(with_solution("same", waits))
    await sh(box, "until [ -e began ]; do sleep 0.05; done")
    assert await with_solution("same", "cat /solution/given") == "same"
    last = asyncio.create_task(with_solution("other", "cat /solution/given"))
    await sh(box, "touch go")
    assert (await first, await last) == ("same", "other")
    await sh(box, "[ ! -e /solution/given ]")


async def test_a_snapshot_holds_no_private_folder_and_replaces_what_is_in_its_way(environment, box, tmp_path):
    (tmp_path / "given").write_text("secret")
    solution = await box.folder(pack_files([(tmp_path / "given", "given")], tmp_path / "tar"))
    await sh(box, "rm was-file; mkdir was-file; cp /solution/given was-file", private={"/solution": solution})
    await box.freeze(snapshot := tmp_path / "snapshot")
    async with environment.start(network=False, snapshot=snapshot, grading=True) as later:
        assert await sh(later, "[ ! -e /solution/given ]; cat was-file/given") == "secret"


SURVEY = """find /app /etc/kit.* /opt/new ! -type d -printf '%p %y %m %n %l\\n' -o -printf '%p %m\\n' | sort
grep -r . /app | sort"""
CHANGES = """echo new > note; rm doomed was-file; mkdir was-file; rm -r was-folder docs; echo f > was-folder
mkdir -m 700 docs; ln note twin; ln -s /etc/kit.conf link; chmod 600 /etc/kit.conf; mkdir -p /opt/new
echo odd > $'line\\nbreak'; echo odd > $'\\xff'; echo long > "$(printf 'n%.0s' {1..200})"
"""


async def test_a_snapshot_restores_every_kind_of_change_and_can_be_chained(environment, box, tmp_path):
    await sh(box, CHANGES)
    before = await sh(box, SURVEY)
    await box.freeze(tmp_path / "first")
    async with environment.start(network=False, snapshot=tmp_path / "first") as second:
        await second.freeze(tmp_path / "second")
    async with environment.start(network=False, snapshot=tmp_path / "second", grading=True) as third:
        assert await sh(third, SURVEY) == before


ODD_TIMES = (2**63 - 1, -(2**63), 10**16, "0.000000001", "-1.25")


async def test_files_of_any_time_are_restored_and_handed_to_a_verifier(environment, box, tmp_path):
    for number, time in enumerate(ODD_TIMES):
        await sh(box, f"mkdir -p odd/{number}; cd odd/{number}; echo {number} > file; ln -s file link")
        await sh(box, f"cd odd/{number}; touch -hd @{time} file link .")
    await box.freeze(tmp_path / "work")
    async with environment.start(network=False, snapshot=tmp_path / "work") as restored:
        assert await sh(restored, "cat odd/*/link") == "0\n1\n2\n3\n4"
        collected = await collect(restored, [Artifact(source="/app/odd")])
    async with environment.start(network=False) as verifier:
        await deliver(verifier, collected)
        assert await sh(verifier, "cat odd/*/link") == "0\n1\n2\n3\n4"


@pytest.mark.parametrize("time", ["9.223372036854776e+18", "-1e+30", "1e-09", "inf", "nan"])
async def test_a_stored_snapshot_is_restored_whatever_time_it_names(environment, tmp_path, time):
    """Release 1 wrote the first of these for the last second that a file can have."""
    with tarfile.open(tmp_path / "work", "w") as archive:
        member = tarfile.TarInfo("app/odd")
        member.pax_headers = {"mtime": time}
        archive.addfile(member)
    async with environment.start(network=False, snapshot=tmp_path / "work") as restored:
        assert await sh(restored, "ls odd") == "odd"


async def test_a_held_file_keeps_a_time_before_1970_when_it_is_written(box):
    await sh(box, "touch -d @-1.25 note")
    with closing(await box.file("/app/note")) as file:
        await file.write(b"new", await file.times())
    assert await sh(box, "stat -c %.2Y note") == "-1.25"


async def test_grading_gets_only_the_graded_paths_and_no_link_into_the_tests(environment, box, tmp_path):
    await sh(
        box,
        "echo new > /etc/kit.conf; ln /etc/kit.conf twin || cp /etc/kit.conf twin; rm /usr/bin/sort",
    )
    await sh(box, "ln -s ../tests/key answer; ln -s / top; ln -s note fine")
    await box.freeze(tmp_path / "work")
    async with environment.restoring_only(["/app"]).start(
        network=False, snapshot=tmp_path / "work", grading=True
    ) as fresh:
        assert sorted(await fresh.remove_links_into(["/tests"])) == ["/app/answer", "/app/top"]
        assert await sh(fresh, "cat twin /etc/kit.conf fine | sort") == "kept\nnew\nold"


async def test_a_photograph_lets_work_go_on_and_a_freeze_ends_it(environment, box, tmp_path):
    await sh(box, "echo 1 > state; (while :; do echo >> log; sleep 0.01; done) &")
    await box.snapshot_running(tmp_path / "early")
    await sh(box, f"echo 2 > state; rm log; {until('[ -e log ]')}")
    await box.freeze(tmp_path / "late")
    with pytest.raises(SandboxError):
        await box.run("true", timeout_sec=30)
    for name, state in (("early", "1"), ("late", "2")):
        async with environment.start(network=False, snapshot=tmp_path / name, grading=True) as fresh:
            assert await sh(fresh, "cat state") == state


@pytest.mark.parametrize(
    ("turn", "read", "after"),
    [("ls -l", False, "true"), ("grep stale conf; sed -i '$a added' conf", True, "true\nadded")],
)
async def test_an_old_copy_is_there_for_one_turn(box, turn, read, after):
    swap = StaleFileSwap(box, StaleFiles({"/app/conf": b"stale\n", "/app/docs": b"", "/app/absent": b""}))
    await swap.put_in()
    await sh(box, turn)
    assert (await swap.take_out(), await sh(box, "cat conf")) == (read, after)


async def test_a_held_file_can_be_mended_after_the_stop(environment, box, tmp_path):
    with closing(await box.file("/app/conf")) as file:
        await sh(box, "mv conf moved; (while :; do echo late > moved; sleep 0.01; done) &")
        await box.stop()
        await file.write(b"mended", await file.times())
    await box.freeze(tmp_path / "work")
    async with environment.start(network=False, snapshot=tmp_path / "work", grading=True) as fresh:
        assert await sh(fresh, "cat moved") == "mended"


class Echo(asyncio.Protocol):
    def connection_made(self, transport):
        self.data_received = transport.write


async def test_the_host_serves_a_port_that_no_kill_can_close(box):
    async with box.listen(Echo) as port:
        await box.run("kill -9 -1", timeout_sec=30)
        one = f"exec 3<>/dev/tcp/127.0.0.1/{port}; seq 200000 >&3 & head -n 200000 <&3 | tail -n 1"
        assert await asyncio.gather(sh(box, one), sh(box, one)) == ["200000"] * 2
