import asyncio
import resource

import pytest
from sandbox.bench import PATIENCE_SEC, needs_root, sh, until

from shaketable.core.errors import SandboxError


async def test_output_and_status_come_back_in_order(box):
    done = await box.run("echo one; echo two >&2; pwd; exit 3", timeout_sec=PATIENCE_SEC)
    assert (done.output, done.exit_code, done.killed_for) == ("one\ntwo\n/app\n", 3, None)


async def test_files_last_between_commands_and_shell_state_does_not(box):
    await sh(box, "cd /tmp; export KEPT=yes; echo here > file")
    assert await sh(box, "echo $PWD ${KEPT:-no} $(cat /tmp/file)") == "/app no here"


@pytest.mark.parametrize(
    ("command", "output", "status"),
    [
        ("cat; echo end", "end\n", 0),
        ("yes | head -1; echo ${PIPESTATUS[0]}", "y\n141\n", 0),
        ("kill -9 $$", "", 137),
        (r"printf 'a\xffb\0é'", "a\ufffdb\0é", 0),
        ("echo \ud800", "?\n", 0),
        ("echo a\0b", "/bin/bash: embedded null byte\n", 126),
        (f"x={'a' * 300_000}; cat; echo ${{#x}}", "300000\n", 0),
        ("echo out > /dev/stdout; cat <(echo in)", "out\nin\n", 0),
    ],
    ids=["stdin", "sigpipe", "signal", "bytes", "surrogate", "null", "long", "descriptors"],
)
async def test_unusual_commands(box, command, output, status):
    done = await box.run(command, timeout_sec=PATIENCE_SEC)
    assert (done.output, done.exit_code) == (output, status)


@pytest.mark.parametrize("job", ["sleep 999", "yes", "nohup setsid yes >&2"])
async def test_a_background_process_lives_on_and_hangs_nothing(box, job):
    await sh(box, f"{job} & echo $! > /tmp/pid")
    assert await sh(box, "sleep 0.2; kill -0 $(cat /tmp/pid); echo only mine") == "only mine"


async def test_a_background_process_can_go_on_printing(box):
    await sh(box, f"({until('[ -e go ]')}; head -c 5000000 /dev/zero && touch printed) &")
    await sh(box, f"touch go; {until('[ -e printed ]')}")


async def test_a_server_answers_later_commands_on_a_low_port(box):
    await sh(box, "python -m http.server 80 --bind 127.0.0.1 &")
    fetch = "import urllib.request as u; print(u.urlopen('http://localhost/note').read())"
    assert await sh(box, until(f'python -c "{fetch}" 2>/dev/null')) == r"b'old\n'"


@pytest.mark.parametrize("child", ["sleep 999", "timeout 999 sleep 999", "(trap '' TERM; sleep 999)"])
async def test_a_time_out_kills_the_command_and_its_children_alone(box, child):
    await sh(box, "sleep 999 & echo $! > earlier")
    done = await box.run(f"echo begun; {child} & echo $! > child; wait", timeout_sec=0.5)
    assert (done.output, done.exit_code, done.killed_for) == ("begun\n", 137, "timeout")
    await sh(box, f"timeout 20 sh -c '{until('[ ! -e /proc/$(cat child) ]')}'; kill -0 $(cat earlier)")


async def test_a_command_that_nobody_waits_for_any_more_is_killed(box):
    running = asyncio.create_task(box.run("echo $$ > pid; sleep 999", timeout_sec=999))
    await sh(box, until("[ -s pid ]"))
    running.cancel()
    await sh(box, f"timeout 20 sh -c '{until('[ ! -e /proc/$(cat pid) ]')}'")


async def test_commands_that_are_cancelled_together_are_all_killed_and_no_other(box):
    sleepers = [
        asyncio.create_task(box.run(f"echo $$ > at{n}; sleep 999", timeout_sec=999)) for n in range(6)
    ]
    await sh(box, until("[ $(cat at* 2>/dev/null | wc -l) = 6 ]"))
    for sleeper in sleepers[1:]:
        sleeper.cancel()
    await sh(box, "for pid in $(cat at[1-5]); do " + until("[ ! -e /proc/$pid ]") + "; done; kill -0 $(<at0)")
    sleepers[0].cancel()


async def test_commands_run_side_by_side_beyond_the_limit_on_open_files(environment):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (50, hard))
    try:
        async with environment.start(network=False) as box:
            await sh(box, "mkfifo gate")
            waiting = (
                sh(box, f"exec 3<>gate; : > at{n}; read <&3; echo {n} $(ulimit -n)") for n in range(55)
            )
            opener = sh(box, until("[ $(ls at* 2>/dev/null | wc -l) = 55 ]") + "; seq 55 > gate")
            *outputs, _ = await asyncio.gather(*waiting, opener)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert outputs == [f"{n} 50" for n in range(55)]


async def test_a_long_queue_of_commands_gets_each_answer_and_holds_up_no_other_request(box):
    commands = [asyncio.create_task(sh(box, f"echo {number}")) for number in range(400)]
    await asyncio.sleep(0)
    assert await box.resource_usage()
    assert not commands[-1].done()
    assert await asyncio.gather(*commands) == [str(number) for number in range(400)]


async def test_no_signal_from_inside_ends_the_sandbox(box):
    await box.run("for s in $(seq 64); do kill -$s 1; done; kill -9 -1", timeout_sec=PATIENCE_SEC)
    assert await sh(box, "echo alive") == "alive"


async def test_a_deleted_working_folder_still_leaves_a_shell(box):
    await sh(box, "rm -r /app")
    assert await sh(box, "pwd") == "/"


async def test_terminals_work(box):
    assert (
        await sh(box, """python -c 'import pty; pty.spawn(["sh", "-c", "tty; : </dev/tty"])'""")
        == "/dev/pts/0"
    )


async def test_a_terminal_can_be_given_a_mode_as_login_programs_do(box):
    script = "import os; name = os.ttyname(os.openpty()[1]); os.chmod(name, 0o600); print(name)"
    assert await sh(box, f"python -c '{script}'") == "/dev/pts/0"


async def test_shared_memory_works(box):
    script = "import multiprocessing as m; print(m.Pool(2).map(abs, [-1, -2]))"
    assert await sh(box, f"python -c '{script}'") == "[1, 2]"


@needs_root
async def test_a_command_can_become_another_user(box):
    script = "id -u; python -c 'import pip, sys; print(sys.prefix)'; touch /tmp/mine; touch /app/x || echo no"
    output = await sh(box, f'setpriv --reuid 65534 --regid 65534 --clear-groups sh -c "{script}" 2>/dev/null')
    assert output.split() == ["65534", "/usr/local", "no"]


async def test_a_sandbox_that_ends_fails_its_commands(box):
    running = asyncio.create_task(box.run("touch begun; sleep 999", timeout_sec=999))
    await sh(box, until("[ -e begun ]"))
    await box.stop()
    for command in (running, box.run("true", timeout_sec=1)):
        with pytest.raises(SandboxError, match="ended"):
            await command
