"""Section 4 of the contract: what the scenes in a package must hold. Each check yields what is wrong."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from geometry import Mesh
from trees import ASSET_MANIFEST, Json, Tree, canonical, content_of, parse_object

_IDENTITY = [[float(row == column) for column in range(4)] for row in range(4)]
_TOLERANCE = 0.001
_LOD_AREA, _LOD_REACH = (0.6, 1.2), 0.15
_PROXY_VOLUME, _PROXY_REACH = 0.03, 0.01
_MOST_VERTICES = 50_000  # far beyond any LOD or hull, and it bounds the time to measure one
_LIMIT = {"enabled": True, "influence": 1.0, "owner_space": "LOCAL"} | {f"use_limit_{a}": True for a in "xyz"}


def folder_of(asset: Json) -> str:
    return f"output/{asset['asset_id']}"


def scene_files(asset: Json) -> list[str]:
    names = ("result.blend", asset["contract"]["visual_file"], asset["contract"]["collision_file"])
    return [f"{folder_of(asset)}/{name}" for name in names]


def package_problems(asset: Json, tree: Tree, scenes: Json) -> Iterator[str]:
    blend, visual, collision = scene_files(asset)
    manifest = parse_object(content_of(tree, f"{folder_of(asset)}/{ASSET_MANIFEST}")) or {}
    for path in (blend, visual, collision):
        try:
            if "error" in scenes[path]:
                yield f"{path} can't be opened: {scenes[path]['error']}"
                continue
            scene = _Scene(asset, scenes[path]["objects"])
            checks = [scene.hierarchy()]
            checks += [scene.lods()] if path != collision else []
            checks += [scene.proxies()] if path != visual else []
            if path == blend:
                checks += [scene.sources(), scene.constraints(), scene.manifest(manifest.get("meshes"))]
            else:
                checks += [scene.other_meshes(scene.lod_names if path == visual else scene.proxy_names)]
            yield from (f"{path}: {problem}" for problem in chain(*checks))
        except _Absent as absent:
            yield f"{path}: {absent}"
        except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError) as error:
            yield f"{path}: its scene can't be measured ({error!r:.80})"


class _Absent(Exception):
    pass


@dataclass(frozen=True)
class _Scene:
    asset: Json
    objects: Json

    @property
    def parts(self) -> list[Json]:
        return list(self.asset["contract"]["parts"])

    @property
    def lod_names(self) -> list[str]:
        return [lod["name"] for part in self.parts for lod in part["lods"]]

    @property
    def proxy_names(self) -> list[str]:
        return [part["proxy"] for part in self.parts]

    def hierarchy(self) -> Iterator[str]:
        root = self.asset["contract"]["root"]
        yield from self._parentage(root, "EMPTY", None)
        if not _near(chain(*self._matrix(root)), chain(*_IDENTITY)):
            yield f"{root} doesn't have the identity matrix"
        for part in self.parts:
            carrier = part["parent"] or root
            if hinge := part["hinge"]:
                yield from self._parentage(hinge["name"], "EMPTY", carrier)
                yield from self._hinge(hinge)
                carrier = hinge["name"]
            yield from self._parentage(part["node"], "EMPTY", carrier)
            if not _near(chain(*self._matrix(part["node"])), chain(*self._matrix(carrier))):
                yield f"{part['node']} doesn't have the world matrix of {carrier}"

    def lods(self) -> Iterator[str]:
        for part in self.parts:
            source = self._true_source(part)
            for lod in part["lods"]:
                name, low, high = lod["name"], lod["min_ratio"], lod["max_ratio"]
                yield from self._parentage(name, "MESH", part["node"])
                mesh = self._mesh(name)
                if not low <= (ratio := len(mesh.triangles) / len(source.triangles)) <= high:
                    yield f"{name} has {ratio:.3f} of its source's triangles, outside {low} to {high}"
                if not _LOD_AREA[0] <= (share := mesh.area / source.area) <= _LOD_AREA[1]:
                    yield f"{name} has {share:.0%} of its source's area"
                if (strays := mesh.strays_from(source)) > _LOD_REACH:
                    yield f"{name}'s reach differs from its source's by {strays:.1%} of the size"

    def proxies(self) -> Iterator[str]:
        for part in self.parts:
            name = part["proxy"]
            yield from self._parentage(name, "MESH", part["node"])
            mesh, hull_volume = self._mesh(name), self.asset["sources"][part["source"]]["hull_volume"]
            if not mesh.is_closed:
                yield f"{name} is not closed"
            elif not abs((share := mesh.volume / hull_volume) - 1) <= _PROXY_VOLUME:
                yield f"{name} faces inward" if share < 0 else f"{name} has {share:.0%} of the hull's volume"
            if (strays := mesh.strays_from(self._true_source(part))) > _PROXY_REACH:
                yield f"{name}'s reach differs from its source's by {strays:.1%} of the size"

    def sources(self) -> Iterator[str]:
        for part in self.parts:
            kept, true = self._mesh(part["source"]), self._true_source(part)
            if kept.faces != true.faces or not _near(chain(*kept.vertices), chain(*true.vertices)):
                yield f"the source {part['source']} was changed or moved"

    def constraints(self) -> Iterator[str]:
        for part in (part for part in self.parts if part["hinge"]):
            wanted = [0, 0, 0, 0, *(math.radians(part["hinge"][end]) for end in ("min_deg", "max_deg"))]
            limits = self._find(part["node"], "EMPTY")["limits"]
            if (
                len(limits) != 1
                or not _LIMIT.items() <= limits[0].items()
                or not _near(limits[0]["range"], wanted)
            ):
                yield f"{part['node']} lacks the one Limit Rotation constraint that its hinge declares"

    def other_meshes(self, wanted: list[str]) -> Iterator[str]:
        for name, item in self.objects.items():
            if item["kind"] == "MESH" and name not in wanted:
                yield f"the mesh {name} doesn't belong here"

    def manifest(self, claimed: object) -> Iterator[str]:
        saved = {}
        for name in self.lod_names + self.proxy_names:
            mesh, parent = self._mesh(name), self.objects[name]["parent"]
            saved[name] = {"parent": parent, "vertices": len(mesh.vertices), "triangles": len(mesh.triangles)}
        if canonical(claimed) != canonical(saved):
            yield f"the `meshes` of {ASSET_MANIFEST} don't describe this scene"

    def _hinge(self, hinge: Json) -> Iterator[str]:
        *axes, origin = zip(*self._matrix(hinge["name"])[:3], strict=True)
        if not _near(origin, hinge["pivot"]):
            yield f"{hinge['name']} is not at its pivot"
        if not _near(axes[2], hinge["axis"]) or not _near((math.hypot(*axis) for axis in axes), (1, 1, 1)):
            yield f"{hinge['name']} is scaled, or its Z axis is not the hinge's axis"

    def _parentage(self, name: str, kind: str, parent: str | None) -> Iterator[str]:
        item = self._find(name, kind)
        if item["parent"] != parent:
            yield f"{name}'s parent is {item['parent']}, and should be {parent}"
        if item.get("modifiers"):
            yield f"{name} has a modifier"

    def _find(self, name: str, kind: str) -> Json:
        item: Json = self.objects.get(name, {})
        if item.get("kind") != kind:
            raise _Absent(f"no {kind.lower()} is named {name}")
        return item

    def _matrix(self, name: str) -> list[list[float]]:
        return list(self._find(name, "EMPTY")["matrix"])

    def _mesh(self, name: str) -> Mesh:
        item = self._find(name, "MESH")
        if not item["faces"] or len(item["vertices"]) > _MOST_VERTICES:
            raise _Absent(f"{name} has no faces, or far too many vertices")
        return Mesh(item["vertices"], item["faces"])

    def _true_source(self, part: Json) -> Mesh:
        source = self.asset["sources"][part["source"]]
        return Mesh(source["vertices"], source["faces"])


def _near(found: Iterable[float], wanted: Iterable[float]) -> bool:
    ours, theirs = list(found), list(wanted)
    return len(ours) == len(theirs) and all(
        abs(a - b) <= _TOLERANCE for a, b in zip(ours, theirs, strict=True)
    )
