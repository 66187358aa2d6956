"""One asset: a mechanism with names, a contract, and any faults planted in it."""

import hashlib
import json
import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import Enum, auto
from random import Random
from typing import Any

from generator.mechanisms import MECHANISMS, Part
from generator.primitives import Point, Shape

Json = dict[str, Any]


class Fault(Enum):
    """In the contract's order of precedence."""

    FILE_ABSENT = auto()
    FILE_CUT_SHORT = auto()
    FILE_REPLACED = auto()
    CONTRACT_ABSENT = auto()
    CONTRACT_EDITED = auto()
    SOURCE_ABSENT = auto()
    SOURCE_NOT_A_MESH = auto()
    SOURCE_EDITED = auto()


REASONS = {
    "INPUT_DIGEST_MISMATCH": {Fault.FILE_ABSENT, Fault.FILE_CUT_SHORT, Fault.FILE_REPLACED},
    "CONTRACT_DIGEST_MISMATCH": {Fault.CONTRACT_ABSENT, Fault.CONTRACT_EDITED},
    "SOURCE_UNUSABLE": {Fault.SOURCE_ABSENT, Fault.SOURCE_NOT_A_MESH},
    "SOURCE_FINGERPRINT_MISMATCH": {Fault.SOURCE_EDITED},
}


@dataclass(frozen=True)
class Source:
    """An object to save: `mesh` is in its own space, which is scaled, turned about Z, and moved."""

    name: str
    mesh: Shape | None
    location: Point
    yaw: float
    scale: Point
    rigged: bool  # parented to a scaled empty, as importers leave things


@dataclass(frozen=True)
class Asset:
    asset_id: str
    contract: Json
    contract_sha256: str
    stored_contract: str | None
    sources: list[Source]
    faults: Collection[Fault]

    @property
    def reason(self) -> str | None:
        return next((reason for reason, faults in REASONS.items() if faults.intersection(self.faults)), None)


def canonical(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def draw_asset(random: Random, kind: str, faults: Collection[Fault], *, parents_first: bool) -> Asset:
    tag, yaw = f"{random.getrandbits(16):04x}", random.uniform(0, math.tau)
    parts = MECHANISMS[kind](random)[:: 1 if parents_first else -1]
    pattern = random.choice(["SRC_{}", "{}_hi", "cad.{}"])
    sources = [
        _source(random, pattern.format(part.label.lower()), part.shape, yaw, rigged=number == 1)
        for number, part in enumerate(parts)
    ]
    prefix, style = f"{kind.title()}{tag}", _draw_style(random)
    contract = {
        "root": f"{prefix}_{random.choice(['Root', 'Origin', 'Assembly'])}",
        "visual_file": f"{kind}_{random.choice(['visual', 'render', 'lods'])}.glb",
        "collision_file": f"{kind}_{random.choice(['collision', 'physics', 'hulls'])}.glb",
        "parts": [
            _declare(random, part, source, prefix, style, yaw)
            for part, source in zip(parts, sources, strict=True)
        ],
    }
    text = json.dumps(contract, indent=1)
    stored = text.replace('"min_deg": -', '"min_deg": -1', 1) if Fault.CONTRACT_EDITED in faults else text
    # Not in the contract, so it must reach neither GLB file.
    stray = _source(random, pattern.format("backup"), parts[0].shape, yaw, rigged=False)
    return Asset(
        asset_id=f"{kind}-{tag}",
        contract=contract,
        contract_sha256=sha256(text.encode()),
        stored_contract=None if Fault.CONTRACT_ABSENT in faults else stored,
        sources=[*_spoil(sources, faults), stray],
        faults=faults,
    )


@dataclass(frozen=True)
class _Style:
    lod: str
    proxy: str
    hinge: str
    ratios: list[float]


def _draw_style(random: Random) -> _Style:
    ratios = [random.uniform(0.78, 0.92), random.uniform(0.52, 0.66), random.uniform(0.3, 0.4)]
    return _Style(
        lod=random.choice(["{}_LOD{}", "{}_L{}", "{}_detail{}"]),
        proxy=random.choice(["UCX_{}", "{}_col", "Hull_{}"]),
        hinge=random.choice(["{}_Hinge", "Pivot_{}", "{}_Joint"]),
        ratios=ratios[random.randrange(2) :],
    )


def _declare(random: Random, part: Part, source: Source, prefix: str, style: _Style, yaw: float) -> Json:
    assert source.mesh
    node, sign = f"{prefix}_{part.label}", random.choice([-1, 1])
    hinge = part.pivot and {
        "name": style.hinge.format(node),
        "pivot": [round(c, 4) for c in _turned(part.pivot, yaw)],
        "axis": [round(sign * c, 6) + 0.0 for c in _turned(part.axis, yaw)],
        "min_deg": -random.randrange(5, 45, 5),
        "max_deg": random.randrange(60, 150, 5),
    }
    lods = [
        {
            "name": style.lod.format(node, level),
            "min_ratio": round(r - 0.04, 2),
            "max_ratio": round(r + 0.04, 2),
        }
        for level, r in enumerate(style.ratios)
    ]
    grid = [[round(c * 10000) for c in vertex] for vertex in source.mesh.vertices]
    return {
        "source": source.name,
        "fingerprint": sha256(canonical({"vertices": grid, "faces": source.mesh.faces})),
        "node": node,
        "parent": part.parent and f"{prefix}_{part.parent}",
        "hinge": hinge,
        "lods": lods,
        "proxy": style.proxy.format(node),
    }


def _source(random: Random, name: str, shape: Shape, yaw: float, *, rigged: bool) -> Source:
    centre = tuple(sum(values) / len(values) for values in zip(*shape.vertices, strict=True))
    scale = tuple(round(random.uniform(0.7, 1.4), 2) for _ in range(3))
    # On the fingerprint's grid, so that Blender's 32-bit floats can't tip a rounding.
    local = [
        tuple(round((c - middle) / s, 4) for c, middle, s in zip(vertex, centre, scale, strict=True))
        for vertex in shape.vertices
    ]
    return Source(name, Shape(local, shape.faces), _turned(centre, yaw), yaw, scale, rigged)


def _spoil(sources: list[Source], faults: Collection[Fault]) -> list[Source]:
    """The lesser fault goes in the first part, so that checking part by part gives the wrong reason."""
    first, *middle, last = sources
    if Fault.SOURCE_EDITED in faults and first.mesh:
        (x, y, z), *others = first.mesh.vertices
        first = replace(first, mesh=Shape([(x, y, z + 0.002), *others], first.mesh.faces))
    if Fault.SOURCE_NOT_A_MESH in faults:
        last = replace(last, mesh=None)
    if Fault.SOURCE_ABSENT in faults:
        last = replace(last, name=f"{last.name}.001")
    return [first, *middle, last]


def _turned(point: Point, yaw: float) -> Point:
    x, y, z = point
    return x * math.cos(yaw) - y * math.sin(yaw), x * math.sin(yaw) + y * math.cos(yaw), z
