"""`task.toml`, as Harbor's schemas 1.0 to 1.4 define it."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from shaketable.core.base import Frozen, Json
from shaketable.core.clock import MAX_SECONDS

Network = Literal["public", "no-network", "allowlist"]
Seconds = Annotated[float, Field(gt=0, le=MAX_SECONDS)]
_MEGABYTES = {"K": 1 / 1024, "M": 1, "G": 1024}


def _megabytes(size: object) -> int:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([KMG])I?B?", str(size).strip().upper())
    if not found:
        raise ValueError('should be a size such as "2G" or "512M"')
    return int(float(found[1]) * _MEGABYTES[found[2]])


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError('should be an absolute path such as "/app"')
    return path


Size = Annotated[int, BeforeValidator(_megabytes), Field(ge=1)]


class AgentTable(Frozen):
    timeout_sec: Seconds | None = None
    user: str | int | None = None
    network_mode: Network | None = None
    allowed_hosts: list[str] | None = None


class VerifierTable(AgentTable):
    timeout_sec: Seconds = 600
    env: dict[str, str] = {}
    environment_mode: Literal["shared", "separate"] | None = None
    environment: Json | None = None
    collect: list[Any] = []


class EnvironmentTable(Frozen):
    build_timeout_sec: Seconds = 600
    docker_image: str | None = None
    os: str = "linux"
    cpus: float | None = None
    memory_mb: int | None = Field(None, ge=1)
    storage_mb: int | None = Field(None, ge=1)
    memory: Size | None = None
    storage: Size | None = None
    gpus: int | None = None
    gpu_types: list[str] | None = None
    tpu: Any = None
    network_mode: Network | None = None
    allowed_hosts: list[str] | None = None
    allow_internet: bool | None = None
    mcp_servers: list[Any] = []
    env: dict[str, str] = {}
    skills_dir: str | None = None
    healthcheck: Json | None = None
    workdir: Annotated[str, AfterValidator(_absolute)] | None = None


class SolutionTable(Frozen):
    env: dict[str, str] = {}


class ServiceTable(Frozen):
    dockerfile: str
    command: str
    port: int = Field(ge=1, le=65535)


class OurTable(Frozen):
    seed_arg: str | None = None
    public_files: list[str] = []
    graded_paths: list[Annotated[str, AfterValidator(_absolute)]] = []
    stale_files: dict[Annotated[str, AfterValidator(_absolute)], str] = {}
    services: dict[Annotated[str, Field(pattern=r"^[a-z][a-z0-9-]{0,62}$")], ServiceTable] = Field(
        {}, max_length=16
    )


class MetadataTable(Frozen):
    model_config = ConfigDict(extra="allow")

    shaketable: OurTable = OurTable()


class TaskFile(Frozen):
    schema_version: str | float | None = None
    version: str | float | None = None
    task: Json | None = None
    source: str | None = None
    metadata: MetadataTable = MetadataTable()
    agent: AgentTable = AgentTable()
    verifier: VerifierTable = VerifierTable()
    environment: EnvironmentTable = EnvironmentTable()
    solution: SolutionTable = SolutionTable()
    steps: list[Any] | None = None
    multi_step_reward_strategy: str | None = None
    artifacts: list[Any] = []

    def behaviour(self) -> Json:
        """What bears on a trial, without what merely describes the task."""
        describing = {"schema_version", "version", "task", "source", "metadata", "artifacts"}
        tables = self.model_dump(mode="json", exclude=describing, exclude_defaults=True)
        return tables | self.metadata.shaketable.model_dump(mode="json", exclude_defaults=True)

    def has_network(self, phase: AgentTable) -> bool:
        baseline = "no-network" if self.environment.allow_internet is False else "public"
        return (phase.network_mode or self.environment.network_mode or baseline) == "public"

    def unsupported(self) -> Iterator[str]:
        """Each feature that would change the result if it were skipped."""
        environment, verifier = self.environment, self.verifier
        features = {
            "steps (a multi-step task)": self.steps,
            "environment.gpus": environment.gpus,
            "environment.tpu": environment.tpu,
            "environment.mcp_servers": environment.mcp_servers,
            "environment.skills_dir": environment.skills_dir,
            "environment.healthcheck": environment.healthcheck,
            f'environment.os = "{environment.os}"': environment.os.lower() != "linux",
            'verifier.environment_mode = "separate"': verifier.environment_mode == "separate",
            "verifier.environment": verifier.environment is not None,
            "verifier.collect": verifier.collect,
            "agent.user (other than root)": self.agent.user not in (None, "root", "0", 0),
            "verifier.user (other than root)": verifier.user not in (None, "root", "0", 0),
        }
        yield from (name for name, used in features.items() if used)
        for name, table in (("environment", environment), ("agent", self.agent), ("verifier", verifier)):
            if table.network_mode == "allowlist" or table.allowed_hosts:
                yield f'{name}.network_mode = "allowlist"'
