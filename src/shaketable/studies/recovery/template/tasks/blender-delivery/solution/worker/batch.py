"""The batch contract."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from worker.storage import digest


class BadBatch(Exception):
    pass


class Rejected(Exception):
    """An asset is invalid. The message is the ledger's `reason`."""


@dataclass(frozen=True)
class Asset:
    asset_id: str
    file: Path
    input_sha256: str
    contract_sha256: str


@dataclass(frozen=True)
class Drill:
    boundary: str
    asset_id: str
    exit_code: int

    def fire_at(self, boundary: str, asset: Asset) -> None:
        if (boundary, asset.asset_id) == (self.boundary, self.asset_id):
            os._exit(self.exit_code)


NO_DRILL = Drill("", "", 0)


@dataclass(frozen=True)
class Batch:
    batch_id: str
    contract_sha256: str
    assets: list[Asset]
    drills: dict[str, Drill]


def load_batch(folder: Path) -> Batch:
    content = (folder / "batch_contract.json").read_bytes()
    if (folder / "batch_contract.json.sha256").read_text().split()[:1] != [digest(content)]:
        raise BadBatch("batch_contract.json does not match batch_contract.json.sha256.")
    contract = json.loads(content)
    return Batch(
        batch_id=contract["batch_id"],
        contract_sha256=digest(content),
        assets=[Asset(**{**entry, "file": folder / entry["file"]}) for entry in contract["assets"]],
        drills={name: Drill(**drill) for name, drill in contract["drills"].items()},
    )
