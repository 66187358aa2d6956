"""From a folder to tasks, refusing whatever can't be run as its author meant."""

import difflib
import hashlib
import posixpath
import re
from dataclasses import replace
from pathlib import Path

from shaketable.core.errors import ShaketableError
from shaketable.core.hashing import digest
from shaketable.core.task import MAX_STALE_BYTES, CopyStep, Episode, Recipe, Service, Task
from shaketable.support.userfile import Mistake, read_text, read_toml, validate
from shaketable.tasks.context import IGNORE_FILES, Context
from shaketable.tasks.dockerfile import recipe_for
from shaketable.tasks.files import content_hash
from shaketable.tasks.instructions import read_instructions
from shaketable.tasks.schema import OurTable, TaskFile

NEWEST_SCHEMA = 1
_CANARY = re.compile(r"(?i)\A(?:(?=[^\n]*canary)(?:<!--[^\n]*-->|#[^\n]*)[ \t]*+(?:\n|\Z))++\s*")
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
    environment, ours = config.environment, config.metadata.shaketable
    _check_metadata(config, file)
    instruction = _CANARY.sub("", read_text(folder / "instruction.md")).rstrip()
    if not instruction:
        raise ShaketableError(f"{folder / 'instruction.md'}: is empty.")
    _check_script(folder / "tests/test.sh")
    if has_solution := (folder / "solution/solve.sh").exists():
        _check_script(folder / "solution/solve.sh")
    episode = Episode(
        instruction=f"{instruction}\n",
        tests=folder / "tests",
        solution=folder / "solution" if has_solution else None,
        agent_timeout_sec=config.agent.timeout_sec,
        verifier_timeout_sec=config.verifier.timeout_sec,
    )
    task = Task(
        name=folder.resolve().name,
        folder=folder,
        hash="",
        episodes=(episode,),
        environment_hash="",
        build_timeout_sec=environment.build_timeout_sec,
        seed_arg=ours.seed_arg,
        workdir=environment.workdir,
        cpus=environment.cpus,
        memory_mb=environment.memory_mb or environment.memory,
        storage_mb=environment.storage_mb or environment.storage,
        agent_network=config.has_network(config.agent),
        verifier_network=config.has_network(config.verifier),
        env=environment.env,
        verifier_env=config.verifier.env,
        solution_env=config.solution.env,
        services=tuple(Service(name, **dict(table)) for name, table in ours.services.items()),
        public_files=tuple(ours.public_files),
        graded_paths=tuple(map(posixpath.normpath, ours.graded_paths)),
        stale_files={path: _old_copy(folder, old, file) for path, old in ours.stale_files.items()},
        shortcuts={inner.name: inner for inner in sorted(folder.glob("shortcuts/*/"))},
    )
    recipe = recipe_for(task, seed=0)
    for service in task.services:
        _inside(folder / "environment", service.dockerfile, file, f"services.{service.name}.dockerfile")
        recipe_for(task, seed=0, service=service)
    environment_hash = _environment_hash(folder / "environment", recipe)
    scripts = [content_hash(part) for part in (episode.tests, episode.solution) if part]
    scripts += [hashlib.sha256(old).hexdigest() for _, old in sorted(task.stale_files.items())]
    scripts += [content_hash(folder / "shortcuts")] if task.shortcuts else []
    return replace(
        task,
        hash=digest(config.behaviour(), episode.instruction, environment_hash, scripts),
        environment_hash=environment_hash,
        build_args=recipe.args,
        notices=_notices(config, recipe.skipped),
    )


def _inside(folder: Path, name: str, file: Path, key: str) -> Path:
    path = (folder / name.replace("\0", "")).resolve()
    if not (path.is_relative_to(folder.resolve()) and path.is_file()):
        raise Mistake(file, f"metadata.shaketable.{key}", f"{name:.200} is not a file in {folder}.")
    return path


def _old_copy(folder: Path, name: str, file: Path) -> bytes:
    path = _inside(folder, name, file, "stale_files")
    if path.stat().st_size > MAX_STALE_BYTES:
        raise ShaketableError(f"{path}: is larger than the limit of {MAX_STALE_BYTES >> 20} MiB.")
    return path.read_bytes()


def _environment_hash(folder: Path, recipe: Recipe) -> str:
    """Build files count for what they say, and byte for byte only where COPY shows them to the agent."""
    copied = {file for step in recipe.steps if isinstance(step, CopyStep) for file, _ in step.files}
    unseen = [name for name in ("Dockerfile", *IGNORE_FILES) if folder.resolve() / name not in copied]
    instructions = [(i.name, i.text, i.heredoc) for i in read_instructions(folder / "Dockerfile")]
    return digest(instructions, Context(folder).rules, content_hash(folder, without=unseen))


def _check_metadata(config: TaskFile, file: Path) -> None:
    """[metadata] takes any key, so a slip in ours would otherwise pass unseen."""
    for name in config.metadata.model_extra or {}:
        if name in OurTable.model_fields:
            raise Mistake(file, f"metadata.{name}", "belongs under [metadata.shaketable].")
        if difflib.get_close_matches(name.lower(), ["shaketable"], cutoff=0.85):
            raise Mistake(file, f"metadata.{name}", "unknown table. Did you mean 'shaketable'?")


def _refuse_unsupported(folder: Path, config: TaskFile) -> None:
    features = list(config.unsupported())
    version = str(config.schema_version or config.version or NEWEST_SCHEMA)
    if version.partition(".")[0] != str(NEWEST_SCHEMA):
        features.append(f"schema_version {version}")
    if not config.metadata.shaketable.services:  # they say the same as the Compose file, in our terms
        features += [f"environment/{n}" for n in _COMPOSE_FILES if (folder / "environment" / n).exists()]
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
    if b"\r\n" in content or b"\r" in content.partition(b"\n")[0]:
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
