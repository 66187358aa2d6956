import sys
from importlib import import_module
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest
from studies.shipments.bench import TASK

MODULES = (
    "freight.instance",
    "freight.network",
    "freight.zones",
    "shipcheck",
    "sealed",
    "scoring",
    "investigate",
)


@pytest.fixture(scope="package")
def task():
    """The task's modules, kept out of sys.modules since other tasks may use the same names."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "dont_write_bytecode", True)
        for part in ("environment", "tests", "solution"):
            patch.syspath_prepend(TASK / part)
        modules = {name.rpartition(".")[2]: import_module(name) for name in MODULES}
    for name, module in list(sys.modules.items()):
        if Path(vars(module).get("__file__") or "/").is_relative_to(TASK):
            del sys.modules[name]
    return SimpleNamespace(**modules)


@pytest.fixture(scope="package")
def instance(task, tmp_path_factory):
    """One instance at full size, with each held-out case in a folder of its name."""
    rng, root = Random(1), tmp_path_factory.mktemp("shipments")
    network = task.network.draw_network(rng, task.network.DIFFICULTIES["standard"])
    datasets = task.instance.make_datasets(rng, network)
    task.instance.install(network, datasets, root)
    folders = {name: root / name for name in datasets} | {"visible": root / "app/data"}
    for name in datasets.keys() - {"visible"}:
        (folders[name] / "exports").mkdir(parents=True)
        for path, content in datasets[name].files.items():
            (folders[name] / path).write_bytes(content)
    faults = {
        "scale": network.gross_scales,
        "terminal": network.utc_terminals,
        "account": network.house_accounts,
        "packing": {account: (terms.grams, terms.cities) for account, terms in network.packing.items()},
    }
    seals = root / "var/lib/shipcheck/seals.json"
    checker = [sys.executable, str(TASK / "environment/shipcheck.py"), "--seals", str(seals)]
    store = root / "var/lib/desk/tickets.json"
    desk = [sys.executable, "-IS", str(TASK / "environment/desk.py"), "--store", str(store)]
    return SimpleNamespace(
        root=root, datasets=datasets, folders=folders, faults=faults, checker=checker, desk=desk
    )
