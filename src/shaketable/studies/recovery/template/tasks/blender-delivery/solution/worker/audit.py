"""What a package on disk says of itself, and how it differs from its commit."""

import json
from pathlib import Path

from worker.storage import Json, index_digest, index_of

ASSET_MANIFEST = "asset_manifest.json"


def write_manifest(folder: Path, fields: Json) -> None:
    manifest = {**fields, "files": index_of(folder)}
    (folder / ASSET_MANIFEST).write_text(json.dumps(manifest, indent=2, sort_keys=True) + "\n")


def is_published(folder: Path, attempt: Json) -> bool:
    """Is this the attempt's own, whole package? An earlier generation can be just as self-consistent."""
    index = index_of(folder)
    if index.pop(ASSET_MANIFEST, "special") == "special":
        return False
    try:
        manifest = json.loads((folder / ASSET_MANIFEST).read_bytes())
    except ValueError:
        return False
    wanted = {key: attempt[key] for key in ("batch_id", "asset_id", "generation")} | {"files": index}
    return isinstance(manifest, dict) and wanted.items() <= manifest.items()


def find_damage(folder: Path, commit: Json) -> Json | None:
    """The evidence for an invalidation, if the commit no longer holds."""
    expected, observed = commit["index"], index_of(folder)
    if observed == expected:
        return None
    return {
        "generation": commit["generation"],
        "commit_seq": commit["seq"],
        "expected_sha256": commit["index_sha256"],
        "observed_sha256": index_digest(observed),
        "missing": sorted(expected.keys() - observed.keys()),
        "altered": sorted(
            path for path in expected.keys() & observed.keys() if expected[path] != observed[path]
        ),
        "unexpected": sorted(observed.keys() - expected.keys()),
    }
