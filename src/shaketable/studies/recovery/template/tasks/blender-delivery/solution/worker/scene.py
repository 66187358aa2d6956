"""Blender: validating an asset, and building its files. This knows nothing of the ledger."""

import json
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import bpy
from mathutils import Matrix, Vector

from worker.batch import Asset, Rejected
from worker.meshes import convex_hull, decimated, fingerprint, triangle_count
from worker.storage import Json, digest


def open_asset(asset: Asset) -> Callable[[Path], Json]:
    """Load a valid asset, and return the function that builds it."""
    if not asset.file.is_file() or digest(asset.file.read_bytes()) != asset.input_sha256:
        raise Rejected("INPUT_DIGEST_MISMATCH")
    bpy.ops.wm.open_mainfile(filepath=str(asset.file), use_scripts=False)
    text = bpy.context.scene.get("delivery_contract")
    if not isinstance(text, str) or digest(text.encode()) != asset.contract_sha256:
        raise Rejected("CONTRACT_DIGEST_MISMATCH")
    contract = json.loads(text)
    sources = [(bpy.context.scene.objects.get(part["source"]), part) for part in contract["parts"]]
    if any(source is None or source.type != "MESH" for source, _ in sources):
        raise Rejected("SOURCE_UNUSABLE")
    if any(fingerprint(source.data) != part["fingerprint"] for source, part in sources):
        raise Rejected("SOURCE_FINGERPRINT_MISMATCH")
    return partial(build_package, contract)


def build_package(contract: Json, folder: Path) -> Json:
    root = add_object(contract["root"], None, None, Matrix())
    add_parts(contract["parts"], None, root)
    saved = str(folder / "result.blend")
    bpy.ops.wm.save_as_mainfile(filepath=saved)
    bpy.ops.wm.open_mainfile(filepath=saved)  # all else comes from what was really saved

    lods = [lod["name"] for part in contract["parts"] for lod in part["lods"]]
    proxies = [part["proxy"] for part in contract["parts"]]
    export_glb(contract["root"], lods, folder / contract["visual_file"])
    export_glb(contract["root"], proxies, folder / contract["collision_file"])
    return {name: describe(bpy.data.objects[name]) for name in lods + proxies}


def add_parts(parts: list[Json], carrier_name: str | None, carrier: Any) -> None:
    """Add the parts that one node carries, and in turn those that they carry."""
    for part in (part for part in parts if part["parent"] == carrier_name):
        node = add_node(part, carrier)
        source = bpy.data.objects[part["source"]]
        for lod in part["lods"]:
            mesh = decimated(source, (lod["min_ratio"] + lod["max_ratio"]) / 2)
            add_object(lod["name"], mesh, node, source.matrix_world)
        add_object(part["proxy"], convex_hull(source), node, source.matrix_world)
        add_parts(parts, part["node"], node)


def add_node(part: Json, carrier: Any) -> Any:
    if not (hinge := part["hinge"]):
        return add_object(part["node"], None, carrier, carrier.matrix_world)
    frame = Matrix.LocRotScale(hinge["pivot"], Vector(hinge["axis"]).to_track_quat("Z", "Y"), None)
    node = add_object(part["node"], None, add_object(hinge["name"], None, carrier, frame), frame)
    limit = node.constraints.new("LIMIT_ROTATION")
    limit.owner_space = "LOCAL"
    limit.use_limit_x = limit.use_limit_y = limit.use_limit_z = True
    limit.min_z, limit.max_z = math.radians(hinge["min_deg"]), math.radians(hinge["max_deg"])
    return node


def add_object(name: str, mesh: Any, parent: Any, world: Any) -> Any:
    item = bpy.data.objects.new(name, mesh)
    bpy.context.scene.collection.objects.link(item)
    item.parent = parent
    local = parent.matrix_world.inverted() @ world if parent else world
    if mesh:
        mesh.name = name
        mesh.transform(local)  # baked in, since an object's own transform can't hold a shear
    else:
        item.matrix_basis = local
    bpy.context.view_layer.update()
    return item


def export_glb(root_name: str, mesh_names: list[str], file: Path) -> None:
    root = bpy.data.objects[root_name]
    chosen = {root.name, *mesh_names} | {
        item.name for item in root.children_recursive if item.type == "EMPTY"
    }
    for item in bpy.context.scene.objects:
        item.select_set(item.name in chosen)
    bpy.ops.export_scene.gltf(filepath=str(file), export_format="GLB", use_selection=True)


def describe(item: Any) -> Json:
    return {
        "parent": item.parent.name,
        "vertices": len(item.data.vertices),
        "triangles": triangle_count(item.data),
    }
