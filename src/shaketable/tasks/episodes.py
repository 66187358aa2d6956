"""A task's episodes: one for each of its `[[steps]]`, or just the one."""

import posixpath
import re
from collections.abc import Callable
from pathlib import Path

from shaketable.core.errors import ShaketableError
from shaketable.core.task import Artifact, Episode, Healthcheck, SeparateVerifier, Task
from shaketable.support.userfile import read_text
from shaketable.tasks.files import content_hash
from shaketable.tasks.schema import ArtifactTable, EnvironmentTable, StepTable, TaskFile

ALWAYS_HANDED_OVER = "/logs/artifacts"
_CANARY = re.compile(r"(?i)\A(?:(?=[^\n]*canary)(?:<!--[^\n]*-->|#[^\n]*)[ \t]*+(?:\n|\Z))++\s*")

# Describes the image that is built from a folder of the task's.
Describe = Callable[[EnvironmentTable, Path], Task]


def read_episodes(folder: Path, config: TaskFile, describe: Describe) -> tuple[Episode, ...]:
    if not config.steps:
        return (_episode(folder, folder, config, StepTable(name="only"), describe),)
    return tuple(
        _episode(folder, folder / "steps" / step.name, config, step, describe) for step in config.steps
    )


def _episode(top: Path, own: Path, config: TaskFile, step: StepTable, describe: Describe) -> Episode:
    instruction = _CANARY.sub("", read_text(own / "instruction.md")).rstrip()
    if not instruction:
        raise ShaketableError(f"{own / 'instruction.md'}: is empty.")
    separate = _separate(top, own, config, step, describe)
    tests = own / "tests" if (own / "tests").is_dir() or not (top / "tests").is_dir() else top / "tests"
    shared = top / "tests" if tests != top / "tests" and (top / "tests").is_dir() else None
    if not (separate and separate.holds_tests):
        _check_script(
            shared / "test.sh" if shared and not (tests / "test.sh").exists() else tests / "test.sh"
        )
    if has_solution := (own / "solution/solve.sh").exists():
        _check_script(own / "solution/solve.sh")
    files = own / "workdir" if config.steps and (own / "workdir").is_dir() else None
    if files and (files / "setup.sh").exists():
        _check_script(files / "setup.sh")
    verifier = step.verifier if "timeout_sec" in step.verifier.model_fields_set else config.verifier
    least = step.min_reward
    return Episode(
        instruction=f"{instruction}\n",
        tests=tests,
        solution=own / "solution" if has_solution else None,
        agent_timeout_sec=step.agent.timeout_sec or config.agent.timeout_sec,
        verifier_timeout_sec=verifier.timeout_sec,
        shared_tests=shared,
        verifier_env=step.verifier.env,
        separate=separate,
        files=files,
        files_hash=content_hash(files) if files else "",
        healthchecks=tuple(
            Healthcheck(**dict(check))
            for check in (config.environment.healthcheck, step.healthcheck)
            if check
        ),
        least_rewards=least if isinstance(least, dict) else {} if least is None else {"reward": least},
    )


def _separate(
    top: Path, own: Path, config: TaskFile, step: StepTable, describe: Describe
) -> SeparateVerifier | None:
    if (step.verifier.mode or config.verifier.mode) != "separate":
        return None
    table = step.verifier.environment or config.verifier.environment or config.environment
    image, context = config.environment.docker_image, top / "environment"
    for declared, tests in ((step.verifier.environment, own), (config.verifier.environment, top)):
        named = declared and declared.docker_image
        if named or (tests / "tests/Dockerfile").exists():
            image, context = named or None, tests / "tests"
            break
    if config.metadata.shaketable.graded_paths and table is config.environment and context.name != "tests":
        return None  # they say the same in our terms, and need one sandbox in place of two
    listed = [ALWAYS_HANDED_OVER, *config.artifacts, *step.artifacts]
    tables = [ArtifactTable(source=one) if isinstance(one, str) else one for one in listed]
    if bad := [one.source for one in tables if not _can_hand_over(one)]:
        raise ShaketableError(
            f"{top / 'task.toml'}: artifacts: a separate verifier can't be given {bad[0]:.200}. Each must be"
            " an absolute path of the main service, other than / and outside /tests and /logs/verifier."
        )
    return SeparateVerifier(
        describe(table.model_copy(update={"docker_image": image}), context),
        tuple(Artifact(posixpath.normpath(one.source), tuple(one.exclude)) for one in tables),
        holds_tests=context.name == "tests",
    )


def _can_hand_over(artifact: ArtifactTable) -> bool:
    path = posixpath.normpath(artifact.source)
    reserved = f"{path}/".startswith(("//", "/tests/", "/logs/verifier/"))
    return path.startswith("/") and not reserved and artifact.service in (None, "main")


def _check_script(script: Path) -> None:
    """Bash would run these and fail in ways that look like the agent's fault."""
    read_text(script)
    content = script.read_bytes()
    if content.startswith(b"\xef\xbb\xbf"):
        raise ShaketableError(f"{script}: starts with a byte order mark. Save it as UTF-8 without one.")
    if b"\r\n" in content or b"\r" in content.partition(b"\n")[0]:
        raise ShaketableError(f"{script}: has Windows line endings. Save it with LF line endings.")
    if script.is_symlink():
        raise ShaketableError(f"{script}: is a link, which would lead nowhere in the sandbox. Copy the file.")
