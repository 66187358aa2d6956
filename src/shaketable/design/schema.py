"""The experiment file, as users write it."""

from typing import Annotated, Any, Literal

from pydantic import Field

from shaketable.core.base import Json, Written
from shaketable.core.model import Api
from shaketable.core.settings import Settings

MAX_TRIALS = 1_000_000
MAX_CONDITIONS = 10_000
MAX_VARIED_SETTINGS = 32
MAX_DECLARED_PAIRS = 100_000
MAX_SETTINGS_MIB = 64  # of all conditions together, since the plan spells out each one


class ProfileTable(Written):
    rate: float = Field(ge=0, le=1)
    kinds: list[str] | None = Field(None, min_length=1)
    weights: dict[str, Annotated[float, Field(gt=0)]] = {}


class ModelTable(Written):
    api: Api = "openai-chat"
    base_url: str
    id: str = Field(min_length=1)
    api_key_env: str | None = None
    tool_calls: Literal["native", "text"] = "native"
    input_usd_per_mtok: float = Field(ge=0)
    output_usd_per_mtok: float = Field(ge=0)


class BudgetTable(Written):
    name: str = Field(min_length=1, max_length=100)
    usd: float = Field(gt=0)


class ContrastTable(Written):
    baseline: Any
    condition: Any


class ExperimentFile(Written):
    version: Literal[1] = 1
    name: str | None = Field(None, min_length=1, max_length=100)
    seed: int = 0
    repeats: int = Field(1, ge=1, le=MAX_TRIALS)
    tasks: list[str] = Field(min_length=1)
    settings: Settings = Settings()
    factors: Json = {}
    conditions: list[Json] = Field([], max_length=MAX_CONDITIONS)
    contrasts: list[ContrastTable] = Field([], max_length=1000)
    profiles: dict[str, ProfileTable] = {}
    models: dict[str, ModelTable] = {}
    budget: BudgetTable | None = None
