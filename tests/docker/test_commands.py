"""The shell that waits in a container for its command. A plain bash stands in for `docker exec` here."""

import asyncio

import pytest

from shaketable.core.errors import SandboxError
from shaketable.sandbox.docker import commands


@pytest.fixture
async def shell(monkeypatch):
    async def without_docker(*arguments, stderr):
        pipe, bash = asyncio.subprocess.PIPE, arguments[arguments.index("bash") :]
        return await asyncio.create_subprocess_exec(
            *bash, stdin=pipe, stdout=pipe, stderr=stderr, start_new_session=True
        )

    monkeypatch.setattr(commands, "spawn", without_docker)
    async with commands.waiting_shell("container", "") as process:
        yield process


async def test_preparing_leaves_no_trace_in_the_command_that_follows(shell, tmp_path):
    folder = tmp_path / "it's $(new)"
    await commands.prepare(shell, 'set -e; mkdir "$1"; export LEFT=over; cat; echo noise', str(folder))
    await commands.prepare(shell, 'touch "$1/made"', str(folder))
    result = await commands.execute(shell, 'false; ls; echo "[$LEFT]"', {}, str(folder), 15)
    assert (result.output, result.exit_code) == ("made\n[]\n", 0)


@pytest.mark.parametrize("ending", ["set -e; false; true", "kill -9 $$"])
async def test_a_preparation_that_fails_says_why(shell, ending):
    with pytest.raises(SandboxError, match=r"docker exec failed: no room$"):
        await commands.prepare(shell, f"echo no room >&2; {ending}")
