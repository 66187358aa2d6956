"""The two shapes that data takes: frozen models of ours, and JSON of other people's."""

import time
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

Json = dict[str, Any]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=())


class Written(Frozen):
    """A table that a person types: `"5"` is not 5, and `true` is not 1."""

    model_config = ConfigDict(strict=True)


class Event(Frozen):
    at: float = Field(default_factory=time.time)
