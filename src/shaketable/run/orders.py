"""What staging asks of a kind of sandbox, and what it gets."""

from collections.abc import Callable
from dataclasses import dataclass

from shaketable.core.sandbox import Environment, ImageFacts, Limits
from shaketable.core.settings import Settings
from shaketable.core.task import Task


@dataclass(frozen=True)
class Order:
    task: Task
    settings: Settings
    seed: int
    args: dict[str, str]
    limits: Limits
    downloads: dict[str, str]  # the host's proxies and mirrors, for the build
    base_env: dict[str, str]  # gives way to the image's variables
    env: dict[str, str]
    check_unchanged: Callable[[], None]  # to be called before anything goes into a cache


@dataclass(frozen=True)
class Ready:
    environment: Environment
    image: ImageFacts
    limits: Limits
    env: dict[str, str]
    agent_version: str | None
