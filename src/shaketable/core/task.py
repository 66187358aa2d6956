"""A task, as the engine needs it."""

from dataclasses import dataclass, field
from pathlib import Path

from shaketable.core.hashing import digest

MAX_STALE_BYTES = 1 << 20


@dataclass(frozen=True)
class RunStep:
    source: str  # the file and line, for messages
    argv: tuple[str, ...]
    env: dict[str, str]
    workdir: str


@dataclass(frozen=True)
class CopyStep:
    source: str
    files: tuple[tuple[Path, str], ...]  # each host file, and its path below `folder`
    folder: str
    lone_name: str | None  # where a single file goes if `folder` turns out to name the file itself
    mode: int | None = None


@dataclass(frozen=True)
class Recipe:
    """A Dockerfile with its variables filled in."""

    identity: str
    base_image: str
    steps: tuple[RunStep | CopyStep, ...]
    env: dict[str, str]
    workdir: str
    timeout_sec: float
    skipped: tuple[str, ...] = ()  # instructions that were accepted and do nothing
    args: frozenset[str] = frozenset()  # the ARGs that it declares


@dataclass(frozen=True)
class Episode:
    """One instruction, and the grading that follows it."""

    instruction: str
    tests: Path
    solution: Path | None
    agent_timeout_sec: float | None
    verifier_timeout_sec: float


@dataclass(frozen=True)
class Service:
    name: str
    dockerfile: str  # inside environment/
    command: str
    port: int


@dataclass(frozen=True)
class Task:
    name: str
    folder: Path
    hash: str
    episodes: tuple[Episode, ...]
    environment_hash: str
    build_timeout_sec: float
    seed_arg: str | None = None
    workdir: str | None = None
    cpus: float | None = None
    memory_mb: int | None = None
    storage_mb: int | None = None
    agent_network: bool = True
    verifier_network: bool = True
    # Values may still hold `${NAME}`: host variables are filled in late, and never stored.
    env: dict[str, str] = field(default_factory=dict)
    verifier_env: dict[str, str] = field(default_factory=dict)
    solution_env: dict[str, str] = field(default_factory=dict)
    graded_paths: tuple[str, ...] = ()  # if any, the verifier gets only the agent's changes under these
    public_files: tuple[str, ...] = ()  # of tests/ and solution/, those that the agent is meant to have
    build_args: frozenset[str] = frozenset()
    services: tuple[Service, ...] = ()
    stale_files: dict[str, bytes] = field(default_factory=dict)  # a path in the sandbox, and its old content
    shortcuts: dict[str, Path] = field(default_factory=dict)  # attempts that must fail, by name
    notices: tuple[str, ...] = ()

    @property
    def setup_hash(self) -> str:
        """Of what an agent is given, and so not of how its work is graded."""
        return digest([episode.instruction for episode in self.episodes], self.environment_hash, self.workdir)
