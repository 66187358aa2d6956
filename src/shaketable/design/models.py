"""The models that conditions name."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from shaketable.core.experiment import Builtins
from shaketable.core.model import Model
from shaketable.design.conditions import Cell
from shaketable.design.schema import ModelTable
from shaketable.support.spelling import suggest
from shaketable.support.userfile import Mistake

_OURS_TO_SET = ("model", "messages", "tools", "stream", "stream_options", "n")


def models_in_use(
    cells: list[Cell], tables: dict[str, ModelTable], builtins: Builtins, file: Path
) -> dict[str, Model]:
    known = {name: _model(table, file, f"models.{name}") for name, table in tables.items()}
    known |= {f"scripted/{name}": Model(id=name, scripted=True) for name in builtins.scripts}
    keys = {model.api_key_env for model in known.values()}
    used = {}
    for cell in cells:
        settings = cell.condition.settings
        if settings.model is not None and settings.model not in known:
            problem = f"no model is named '{settings.model:.100}'. {suggest(settings.model, known)}"
            raise Mistake(file, cell.key_of("model"), f"{problem} Describe your own under [models.NAME].")
        if key := next((name for name in settings.allow_env if name in keys), None):
            raise Mistake(
                file, cell.key_of("allow_env"), f"{key} is a model's key, which no sandbox may hold."
            )
        if not settings.calls_a_model:
            continue
        if settings.model is None:
            problem = f"the {settings.agent} agent needs a model. {suggest('', known)}"
            raise Mistake(file, "settings.model", problem)
        if taken := next(
            (f"extra_body.{name}" for name in _OURS_TO_SET if name in settings.extra_body), None
        ):
            raise Mistake(file, cell.key_of(taken), "Shaketable sets this itself.")
        used[settings.model] = known[settings.model]
    return used


def _model(table: ModelTable, file: Path, key: str) -> Model:
    if table.input_usd_per_mtok or table.output_usd_per_mtok:
        raise Mistake(file, key, "has a price, and this version can't hold spending to a budget.")
    # No message repeats these two values, since either could hold a key.
    if table.api_key_env is not None and not re.fullmatch(r"[A-Za-z_]\w{0,63}", table.api_key_env, re.ASCII):
        raise Mistake(file, f"{key}.api_key_env", "should be the name of a variable, not the key itself.")
    return Model(
        id=table.id,
        api=table.api,
        base_url=_base_url(table.base_url, file, f"{key}.base_url"),
        api_key_env=table.api_key_env,
        tool_calls=table.tool_calls,
    )


def _base_url(text: str, file: Path, key: str) -> str:
    try:
        url = urlsplit(text.strip())
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise Mistake(file, key, "should be an address such as http://127.0.0.1:8080/v1.")
    if url.username or url.password or url.query or url.fragment:
        raise Mistake(file, key, "is recorded, so it can't hold a password or a query. Use api_key_env.")
    if url.path.rstrip("/").endswith(("/chat/completions", "/responses", "/messages")):
        raise Mistake(file, key, "should end at /v1.")
    return url.geturl().rstrip("/")
