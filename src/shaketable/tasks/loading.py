"""From a folder to tasks, refusing whatever can't be run as its author meant."""

import difflib
import hashlib
import posixpath
from dataclasses import replace
from functools import partial
from pathlib import Path

from shaketable.core.errors import ShaketableError
from shaketable.core.hashing import digest
from shaketable.core.task import MAX_STALE_BYTES, Service, Task
from shaketable.support.userfile import Mistake, read_toml, validate
from shaketable.tasks.episodes import read_episodes
from shaketable.tasks.files import content_hash
from shaketable.tasks.images import with_image
from shaketable.tasks.schema import EnvironmentTable, OurTable, TaskFile

NEWEST_SCHEMA = 1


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
    ours = config.metadata.shaketable
    _check_metadata(config, file)
    episodes = read_episodes(folder, config, partial(_verifiers_setting, folder, config))
    for name, service in ours.services.items():
        _inside(folder / "environment", service.dockerfile, file, f"services.{name}.dockerfile")
    apart = [episode.separate for episode in episodes if episode.separate]
    users = {"agent.user": config.agent.user, "verifier.user": config.verifier.user}
    needs = [f"{key} other than root" for key, user in users.items() if user not in (None, "root", "0", 0)]
    task = replace(
        _setting(folder, config, config.environment, folder / "environment"),
        episodes=episodes,
        needs_docker=tuple(
            dict.fromkeys((*needs, *(why for one in apart for why in one.setting.needs_docker)))
        ),
        seed_arg=ours.seed_arg,
        agent_user=None if config.agent.user is None else str(config.agent.user),
        verifier_user=None if config.verifier.user is None else str(config.verifier.user),
        last_episode_counts=config.multi_step_reward_strategy == "final",
        verifier_env=config.verifier.env,
        solution_env=config.solution.env,
        services=tuple(Service(name, **dict(table)) for name, table in ours.services.items()),
        public_files=tuple(ours.public_files),
        graded_paths=tuple(map(posixpath.normpath, ours.graded_paths)),
        stale_files={path: _old_copy(folder, old, file) for path, old in ours.stale_files.items()},
        shortcuts={inner.name: inner for inner in sorted(folder.glob("shortcuts/*/"))},
        notices=_notices(config, handed_over=bool(apart) or config.verifier.mode == "separate"),
    )
    task = with_image(task)
    parts = [part for e in episodes for part in (e.tests, e.solution, e.shared_tests, e.files) if part]
    scripts = [content_hash(part) for part in parts if part.is_dir()]
    scripts += [hashlib.sha256(old).hexdigest() for _, old in sorted(task.stale_files.items())]
    scripts += [content_hash(folder / "shortcuts")] if task.shortcuts else []
    scripts += [digest([(a.source, a.exclude) for a in one.artifacts]) for one in apart]
    instructions = "\0".join(episode.instruction for episode in episodes)
    return replace(task, hash=digest(config.behaviour(), instructions, task.environment_hash, scripts))


def _setting(folder: Path, config: TaskFile, environment: EnvironmentTable, context: Path) -> Task:
    """All that one `[environment]` table says."""
    return Task(
        name=folder.resolve().name,
        folder=folder,
        hash="",
        episodes=(),
        environment_hash="",
        build_timeout_sec=environment.build_timeout_sec,
        context=context,
        docker_image=environment.docker_image,
        cpus=environment.cpus,
        workdir=environment.workdir,
        memory_mb=environment.memory_mb or environment.memory,
        storage_mb=environment.storage_mb or environment.storage,
        agent_network=config.has_network(config.agent, environment),
        verifier_network=config.has_network(config.verifier, environment),
        env=environment.env,
    )


def _verifiers_setting(folder: Path, config: TaskFile, environment: EnvironmentTable, context: Path) -> Task:
    ours = config.metadata.shaketable
    setting = _setting(folder, config, environment, context)
    if setting.compose_file and context.name == "tests":
        raise ShaketableError(f"{setting.compose_file}: this version can't run services for a verifier.")
    setting = with_image(setting)
    return replace(
        setting,
        seed_arg=ours.seed_arg if ours.seed_arg in setting.build_args else None,
        # What the agent's own image needs is said once, by the task.
        needs_docker=setting.needs_docker if context.name == "tests" else (),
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
    names = [step.name for step in config.steps or ()]
    if len(set(names)) < len(names):
        features.append("two steps with one name")
    if features:
        raise ShaketableError(
            f"{folder / 'task.toml'}: this version can't run: {'; '.join(dict.fromkeys(features))}."
        )


def _notices(config: TaskFile, *, handed_over: bool) -> tuple[str, ...]:
    notices = {
        "environment.cpus is not enforced: trials share this machine's cores": config.environment.cpus,
        "environment.docker_image is not pulled: the Dockerfile is built": config.environment.docker_image,
        "artifacts are not copied out: the trial's snapshot holds every change": config.artifacts
        and not handed_over,
    }
    return tuple(notice for notice, applies in notices.items() if applies)
