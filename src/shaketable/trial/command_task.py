"""Run an attempt at a command task: the user's own program, on this machine, with the gateway as its model.

The attempt has one episode. The command is both the agent and the verifier, so nothing is saved to grade.
"""

import os
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from shaketable.agents.program import GatewayAddress, run_beside_gateway, sdk_variables
from shaketable.core import running_time
from shaketable.core.events import AgentEnded, CommandRan, EpisodeStarted, Graded
from shaketable.core.outcome import EndedEarly, Outcome
from shaketable.core.sandbox import CommandResult
from shaketable.core.secrets import redact
from shaketable.faults.stale_files import StaleFiles
from shaketable.mcp.calls import FaultedCalls
from shaketable.mcp.handover import CommandRelays
from shaketable.sandbox.host import HostCommand, Loopback
from shaketable.tasks.cases import CASE_FILE, fill_in_case
from shaketable.tasks.command import CommandTask
from shaketable.trial.attempt import (
    DEFAULT_TIMEOUT_SEC,
    AttemptContext,
    AttemptResult,
    AttemptSpec,
    PreparedTask,
)
from shaketable.trial.team import Member, Team
from shaketable.trial.verifier import BadReward, primary_reward, read_rewards

if TYPE_CHECKING:
    from shaketable.gateway.server import GatewayServer

_SHOWN_CHARACTERS = 600
_REWARD_FILES = ("reward.json", "reward.txt")
# The variables in which the usual SDKs look for a model's key, besides those that the experiment names.
_KEY_VARIABLES = {
    *("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "AZURE_OPENAI_API_KEY", "CODEX_API_KEY", "OPENROUTER_API_KEY"),
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "AWS_BEARER_TOKEN_BEDROCK"),
    *("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY", "XAI_API_KEY", "MISTRAL_API_KEY"),
    *("DEEPSEEK_API_KEY", "GROQ_API_KEY", "TOGETHER_API_KEY", "FIREWORKS_API_KEY", "CEREBRAS_API_KEY"),
    *("COHERE_API_KEY", "CO_API_KEY", "PERPLEXITY_API_KEY", "MOONSHOT_API_KEY", "DASHSCOPE_API_KEY"),
}


@dataclass(frozen=True)
class PreparedCommandTask(PreparedTask):
    """A command task, which needs no building."""

    task: CommandTask

    async def run(self, spec: AttemptSpec, context: AttemptContext, team: Team) -> AttemptResult:
        with tempfile.TemporaryDirectory(prefix="shaketable-", ignore_cleanup_errors=True) as scratch:
            attempt = CommandAttempt(self.task, team.members[0], context.experiment.key_variables, scratch)
            return await attempt.run()


class CommandAttempt:
    """One attempt at a command task. `scratch` is an empty folder that lasts as long as the attempt."""

    def __init__(self, task: CommandTask, member: Member, keys: Collection[str], scratch: str) -> None:
        self._task, self._member, self._key_variables = task, member, {*keys, *_KEY_VARIABLES}
        self._settings, self._emit = member.context.settings, member.context.emit
        self._scratch, self._trial_dir = Path(scratch), Path(scratch, "trial")
        self._command = HostCommand(task.script, task.folder)
        self._called_a_relay = False

    async def run(self) -> AttemptResult:
        """Run the command, and score it by its reward file or else by its exit status."""
        timeout_sec = self._settings.timeout_sec or DEFAULT_TIMEOUT_SEC
        shown = fill_in_case(self._task.command, {}, self._task.case)  # for the record, and never run
        self._emit(EpisodeStarted(episode=1, instruction=shown, network=True, timeout_sec=timeout_sec))
        self._trial_dir.mkdir()
        server = self._member.context.new_server()
        stopped = await self._run_command(server, timeout_sec)
        ending = stopped or server.last_failure or EndedEarly(Outcome.COMPLETED, "")
        done = self._command.result or CommandResult("", 1, 0)
        done = replace(done, killed_for="timeout" if ending.outcome is Outcome.TIMEOUT else None)
        self._emit(CommandRan.of(0, self._task.command, done, with_output=True))
        how = f"was stopped ({stopped})" if stopped else f"exited with status {done.exit_code}"
        succeeded = not (stopped or done.exit_code)
        graded = self._grade(how, succeeded=succeeded)
        threshold = self._settings.pass_threshold
        passed = succeeded and not graded.error if graded.score is None else graded.score >= threshold
        if not passed and ending.outcome in (Outcome.COMPLETED, Outcome.TIMEOUT):
            ending = self._unfair_failure(server, how, done.output) or ending
        self._emit(AgentEnded(agent=0, outcome=ending.outcome, detail=str(ending)))
        if not ending.outcome.final:
            raise ending
        self._emit(graded)
        if graded.error:
            return AttemptResult(Outcome.VERIFIER_ERROR, graded.error)
        return AttemptResult(ending.outcome, str(ending), graded.score, graded.scores)

    async def _run_command(self, server: "GatewayServer", timeout_sec: float) -> EndedEarly | None:
        """Run the command until it exits, and return None. If we had to stop it, return why."""
        injector, deadline = self._member.injector, running_time.now() + timeout_sec
        assert injector
        relays = CommandRelays(calls := FaultedCalls(injector.declared))
        try:
            async with (
                injector.episode(None, StaleFiles({})),
                relays.listening(self._scratch),
                self._member.clock.running(deadline),
            ):
                await run_beside_gateway(
                    server,
                    Loopback(),
                    lambda address: self._command.run(self._environment(address), relays.command_started),
                )
        except TimeoutError:
            return EndedEarly(Outcome.TIMEOUT, f"ran past its {timeout_sec:g} s")
        except EndedEarly as early:
            return early
        finally:
            self._called_a_relay = calls.were_made
        return None

    def _unfair_failure(self, server: "GatewayServer", how: str, output: str) -> EndedEarly | None:
        """Return the ending for a failure that says nothing about the agent, since it had no model to use."""
        if (got_going := self._got_going(server)) and not server.last_refusal:
            return None
        cause = "made a call that the gateway can't serve" if got_going else "never reached its model"
        last = f"Its last output: {output.strip()[-_SHOWN_CHARACTERS:] or '(none)'}"
        sentences = f"The command {cause}, and {how}.", server.last_refusal, last
        return EndedEarly(Outcome.INFRASTRUCTURE_ERROR, " ".join(filter(None, sentences)))

    def _got_going(self, server: "GatewayServer") -> bool:
        """Return whether the model answered the command, or the command called a tool through us."""
        return bool(server.answered or self._called_a_relay)

    def _environment(self, address: GatewayAddress) -> dict[str, str]:
        """Return the command's variables, and write the files that they name."""
        own = self._task.environment(self._settings.vars)
        if case := self._task.case:
            own["SHAKETABLE_CASE"] = str(self._scratch / CASE_FILE)
            (self._scratch / CASE_FILE).write_bytes(case.as_json)
        # The OpenAI Agents SDK would otherwise send each trace, and our key, to OpenAI.
        env = _without_keys({"OPENAI_AGENTS_DISABLE_TRACING": "1", **os.environ, **own}, self._key_variables)
        no_proxy = ",".join(filter(None, (env.get("no_proxy") or env.get("NO_PROXY"), "127.0.0.1")))
        return {
            **env,
            **sdk_variables(address, self._member.context.client.model.id),
            **({} if no_proxy.startswith("*") else {"NO_PROXY": no_proxy, "no_proxy": no_proxy}),
            # `shaketable mcp` finds its attempt in this folder, since MCP clients pass on little but PATH.
            "PATH": os.pathsep.join([env.get("PATH", os.defpath), str(self._scratch)]),
            "SHAKETABLE_TRIAL_DIR": str(self._trial_dir),
        }

    def _grade(self, how: str, *, succeeded: bool) -> Graded:
        """Read the command's rewards. If it wrote none, its score is 1 for success and 0 for failure."""
        rewards = {"reward": float(succeeded)}
        if not any(os.path.lexists(self._trial_dir / name) for name in _REWARD_FILES):
            said = f"The command {how}, and wrote no reward."
            return Graded(episode=1, live=False, score=rewards["reward"], scores=rewards, output=said)
        try:
            rewards = read_rewards(_HostFolder(self._trial_dir))
            score = primary_reward(rewards, self._settings.primary_score)
        except BadReward as problem:
            return Graded(episode=1, live=False, error=str(problem))
        return Graded(
            episode=1, live=False, score=score, scores=rewards, output="The command wrote its reward."
        )


@dataclass(frozen=True)
class _HostFolder:
    """A folder on this machine, which is read as a sandbox's private folder is."""

    is_copy: ClassVar[bool] = False
    path: Path

    def read(self, name: str, limit: int) -> bytes | None:
        file = self.path / name
        if not os.path.lexists(file):
            return None
        if not (file.is_file() and os.access(file, os.R_OK) and file.stat().st_size <= limit):
            raise ValueError(f"is not a readable file of at most {limit:,} bytes")
        return file.read_bytes()


def _without_keys(env: dict[str, str], key_variables: Collection[str]) -> dict[str, str]:
    """Drop the variables that are meant for a model's key, and any other that holds a copy of one."""
    keys = [os.environ.get(name, "").strip() for name in key_variables]
    return {
        name: value
        for name, value in env.items()
        if name not in key_variables and redact(value, keys) == value
    }
