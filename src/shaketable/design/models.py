"""The models that conditions name."""

from pathlib import Path

from shaketable.core.experiment import Builtins
from shaketable.core.harness import Harness, api_of
from shaketable.core.model import Model
from shaketable.design.agents import check_they_can_talk
from shaketable.design.conditions import Cell
from shaketable.design.endpoints import VENDORS, endpoint
from shaketable.design.schema import ModelTable
from shaketable.design.tariffs import Unpriced, priced, written_listing
from shaketable.support.spelling import suggest
from shaketable.support.userfile import Mistake
from shaketable.wire.dialects import DIALECTS

_OURS_TO_SET = ("model", "messages", "input", "tools", "stream", "stream_options", "n")


def models_in_use(
    cells: list[Cell],
    tables: dict[str, ModelTable],
    harnesses: dict[str, Harness],
    builtins: Builtins,
    file: Path,
) -> dict[str, Model]:
    scripted = {f"scripted/{name}": Model(id=name, scripted=True) for name in builtins.scripts}
    known = {name: _entry(table, file, f"models.{name}") for name, table in tables.items()}
    keys = {entry.model.api_key_env for entry in known.values()}
    for cell in cells:
        name = cell.condition.settings.model
        if name is not None and name not in known and name not in scripted:
            known[name] = _hosted(name, [*tables, *scripted], file, cell.key_of("model"))
            keys.add(known[name].model.api_key_env)
    used = {}
    for cell in cells:
        settings = cell.condition.settings
        if key := next((name for name in settings.allow_env if name in keys), None):
            raise Mistake(
                file, cell.key_of("allow_env"), f"{key} is a model's key, which no sandbox may hold."
            )
        if not settings.calls_a_model:
            continue
        if settings.model is None:
            problem = f"the {settings.agent} agent needs a model. {suggest('', [*tables, *scripted])}"
            raise Mistake(file, "settings.model", problem)
        used[settings.model] = scripted.get(settings.model) or known[settings.model].model
        api = api_of(settings.agent, harnesses)
        check_they_can_talk(cell, api, used[settings.model], file)
        _check_settings(cell, used[settings.model].speaking(api), file)
    return used | priced({name: known[name] for name in used if name not in scripted}, file)


def _entry(table: ModelTable, file: Path, key: str) -> Unpriced:
    entry = Unpriced(endpoint(table, file, key), table, key)
    written_listing(entry, file)
    return entry


def _hosted(name: str, others: list[str], file: Path, key: str) -> Unpriced:
    prefix, _, model_id = name.partition("/")
    for provider in VENDORS:
        if prefix == provider and model_id:
            return _entry(ModelTable(provider=provider, id=model_id), file, key)
    hint = suggest(name, [*others, *(f"{provider}/{model_id}" for provider in VENDORS if model_id)])
    forms = ", ".join(f"{provider}/ID" for provider in VENDORS)
    mend = f"Write {forms}, or describe your own under [models.NAME]."
    raise Mistake(file, key, f"no model is named '{name:.100}'. {hint} {mend}")


def _check_settings(cell: Cell, model: Model, file: Path) -> None:
    settings = cell.condition.settings
    if taken := next((name for name in _OURS_TO_SET if name in settings.extra_body), None):
        raise Mistake(file, cell.key_of(f"extra_body.{taken}"), "Shaketable sets this itself.")
    for setting, why in DIALECTS[model.api].unsupported(settings).items():
        raise Mistake(file, cell.key_of(setting), why)
