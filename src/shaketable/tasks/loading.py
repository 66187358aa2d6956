"""From a folder to tasks, refusing whatever can't be run as its author meant."""

import re
from dataclasses import replace
from pathlib import Path

from shaketable.core.errors import ShaketableError
from shaketable.core.hashing import digest
from shaketable.core.task import Episode, Task
from shaketable.support.userfile import read_text, read_toml, validate
from shaketable.tasks.dockerfile import recipe_for
from shaketable.tasks.files import content_hash
from shaketable.tasks.schema import TaskFile

NEWEST_SCHEMA = 1
_CANARY = re.compile(r"(?i)\A(?:(?:<!--[^\n]*canary[^\n]*-->|#[^\n]*canary[^\n]*)[ \t]*(?:\n|\Z))+\s*")
_COMPOSE_FILES = ("docker-compose.yaml", "docker-compose.yml", "compose.yaml", "compose.yml")


def load_tasks(folder: Path) -> list[Task]:
    """One task folder, or a folder of them."""
    if _looks_like_a_task(folder):
        return [load_task(folder)]
    tasks = [load_task(inner) for inner in sorted(folder.iterdir()) if _looks_like_a_task(inner)]
    if not tasks:
        raise ShaketableError(f"{folder}: holds no task.toml, and no folder that does.")
    return tasks


def _looks_like_a_task(folder: Path) -> bool:
    # A task that has lost its task.toml must fail, not drop out of the experiment.
    return any((folder / name).exists() for name in ("task.toml", "instruction.md", "environment/Dockerfile"))


def load_task(folder: Path) -> Task:
    file = folder / "task.toml"
    config = validate(TaskFile, read_toml(file), file)
    _refuse_unsupported(folder, config)
    environment = config.environment
    instruction = read_text(folder / "instruction.md")
    if not _CANARY.sub("", instruction).strip():
        raise ShaketableError(f"{folder / 'instruction.md'}: is empty.")
    _check_script(folder / "tests/test.sh")
    if has_solution := (folder / "solution/solve.sh").exists():
        _check_script(folder / "solution/solve.sh")
    read_text(folder / "environment/Dockerfile")
    parts = ("environment", "tests", "solution") if has_solution else ("environment", "tests")
    hashes = {part: content_hash(folder / part) for part in parts}
    episode = Episode(
        instruction=_CANARY.sub("", instruction),
        tests=folder / "tests",
        solution=folder / "solution" if has_solution else None,
        agent_timeout_sec=config.agent.timeout_sec,
        verifier_timeout_sec=config.verifier.timeout_sec,
    )
    task = Task(
        name=folder.resolve().name,
        folder=folder,
        hash=digest(read_text(file), instruction, hashes),
        episodes=(episode,),
        environment_hash=hashes["environment"],
        build_timeout_sec=environment.build_timeout_sec,
        seed_arg=config.metadata.shaketable.seed_arg,
        workdir=environment.workdir,
        memory_mb=environment.memory_mb or environment.memory,
        storage_mb=environment.storage_mb or environment.storage,
        agent_network=config.has_network(config.agent),
        verifier_network=config.has_network(config.verifier),
        env=environment.env,
        verifier_env=config.verifier.env,
        solution_env=config.solution.env,
    )
    return replace(task, notices=_notices(config, recipe_for(task, seed=0).skipped))


def _refuse_unsupported(folder: Path, config: TaskFile) -> None:
    features = list(config.unsupported())
    version = str(config.schema_version or config.version or NEWEST_SCHEMA)
    if version.partition(".")[0] != str(NEWEST_SCHEMA):
        features.append(f"schema_version {version}")
    features += [f"environment/{name}" for name in _COMPOSE_FILES if (folder / "environment" / name).exists()]
    if config.environment.docker_image and not (folder / "environment/Dockerfile").exists():
        features.append("environment.docker_image without a Dockerfile")
    if features:
        raise ShaketableError(f"{folder / 'task.toml'}: this version can't run: {'; '.join(features)}.")


def _check_script(script: Path) -> None:
    """Bash would run these and fail in ways that look like the agent's fault."""
    read_text(script)
    content = script.read_bytes()
    if content.startswith(b"\xef\xbb\xbf"):
        raise ShaketableError(f"{script}: starts with a byte order mark. Save it as UTF-8 without one.")
    if content.partition(b"\n")[0].endswith(b"\r"):
        raise ShaketableError(f"{script}: has Windows line endings. Save it with LF line endings.")
    if script.is_symlink():
        raise ShaketableError(f"{script}: is a link, which would lead nowhere in the sandbox. Copy the file.")


def _notices(config: TaskFile, skipped: tuple[str, ...]) -> tuple[str, ...]:
    notices = {
        "environment.cpus is not enforced: trials share this machine's cores": config.environment.cpus,
        "environment.docker_image is not pulled: the Dockerfile is built": config.environment.docker_image,
        "artifacts are not copied out: the trial's snapshot holds every change": config.artifacts,
        f"{', '.join(skipped)} in the Dockerfile has no effect": skipped,
    }
    return tuple(notice for notice, applies in notices.items() if applies)
