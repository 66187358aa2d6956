"""The frozen plan: every trial of an experiment, and the order in which they start."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pydantic import JsonValue

from shaketable.core.audit import AuditRules
from shaketable.core.base import Frozen, Json
from shaketable.core.fault import Profile
from shaketable.core.harness import Harness, api_of
from shaketable.core.hashing import canonical, digest, uniform
from shaketable.core.model import Model
from shaketable.core.settings import Settings

Levels = dict[str, JsonValue]


def level_text(level: JsonValue) -> str:
    return level if isinstance(level, str) else canonical(level)


class Condition(Frozen):
    id: str
    name: str
    levels: Levels
    settings: Settings


class Contrast(Frozen):
    baseline: str
    condition: str


def block_id(task: str, repeat: int) -> str:
    return f"{task}.{repeat}"


@dataclass(frozen=True)
class Block:
    """One task and repeat. All of its conditions get the same instance and the same draws."""

    task: str
    repeat: int
    seed: int

    @property
    def id(self) -> str:
        return block_id(self.task, self.repeat)


@dataclass(frozen=True)
class Trial:
    block: Block
    condition: Condition

    @property
    def id(self) -> str:
        return f"{self.block.id}.{self.condition.id}"


class Plan(Frozen):
    """An experiment with every default filled in. It holds no path and no key."""

    version: Literal[1] = 1
    name: str
    seed: int
    repeats: int
    tasks: dict[str, str]  # name to content hash
    conditions: list[Condition]
    contrasts: list[Contrast]
    profiles: dict[str, Profile]
    models: dict[str, Model]
    audit_rules: AuditRules | None = None
    agents: dict[str, Harness] = {}
    own_faults: dict[str, str] = {}  # each kind that the user wrote, and the hash of its file

    @property
    def hash(self) -> str:
        # Defaults stay out, so that a setting added later leaves every earlier hash as it was.
        incidental: Json = {"max_concurrent": True, "prices": {"source", "date"}}
        return digest(
            self.model_dump(mode="json", exclude_defaults=True, exclude={"models": {"__all__": incidental}})
        )

    @cached_property
    def by_id(self) -> dict[str, Condition]:
        return {condition.id: condition for condition in self.conditions}

    @property
    def trial_count(self) -> int:
        return len(self.tasks) * self.repeats * len(self.conditions)

    @property
    def largest_team(self) -> int:
        return max(condition.settings.team_size for condition in self.conditions)

    def model_of(self, condition: Condition) -> Model | None:
        settings = condition.settings
        if not (settings.calls_a_model and settings.model):
            return None
        return self.models[settings.model].speaking(api_of(settings.agent, self.agents))

    @property
    def paid(self) -> bool:
        return any(model.prices for model in self.models.values())

    def paid_model_of(self, condition: Condition) -> Model | None:
        model = self.model_of(condition)
        return model if model and model.prices else None

    def cap_usd(self, condition: Condition) -> float | None:
        return condition.settings.trial_usd if self.paid_model_of(condition) else None

    def block(self, task: str, repeat: int) -> Block:
        # 31 bits suit any generator that a task may hand the seed to.
        return Block(task, repeat, int(uniform("block", self.seed, task, repeat) * 2**31))

    def blocks(self) -> Iterator[Block]:
        pairs = [(task, repeat) for task in self.tasks for repeat in range(1, self.repeats + 1)]
        pairs.sort(key=lambda pair: uniform("block order", self.seed, *pair))
        return (self.block(*pair) for pair in pairs)

    def trials(self, block: Block) -> list[Trial]:
        trials = (Trial(block, condition) for condition in self.conditions)
        return sorted(trials, key=lambda trial: uniform("trial order", self.seed, trial.id))
