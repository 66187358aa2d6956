"""Save an asset with Blender, and measure its sources as Blender places them."""

import tempfile
from pathlib import Path
from typing import Any

import bpy  # first, since it provides bmesh and mathutils

# isort: split
import bmesh
from mathutils import Euler, Matrix

from generator.assets import Asset, Json, Source
from generator.stable_blend import stabilise


def save(asset: Asset) -> tuple[bytes, Json]:
    bpy.ops.wm.read_homefile(use_empty=True)
    scene = bpy.context.scene
    if asset.stored_contract is not None:
        scene["delivery_contract"] = asset.stored_contract
    rig = _add("ImportRig", None)
    rig.location, rig.rotation_euler, rig.scale = (0.4, -0.3, 0.1), (1.5708, 0, 0), (0.5, 0.5, 0.5)
    objects = [_place(source, rig) for source in asset.sources]
    bpy.context.view_layer.update()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "asset.blend")
        bpy.ops.wm.save_as_mainfile(filepath=str(file), compress=False, copy=True)
        content = stabilise(file.read_bytes())
    return content, {} if asset.faults else {item.name: _measure(item) for item in objects}


def _add(name: str, data: Any) -> Any:
    item = bpy.data.objects.new(name, data)
    bpy.context.scene.collection.objects.link(item)
    return item


def _place(source: Source, rig: Any) -> Any:
    mesh = None
    if source.mesh:
        mesh = bpy.data.meshes.new(source.name)
        mesh.from_pydata(source.mesh.vertices, [], source.mesh.faces)
    item = _add(source.name, mesh)
    world = Matrix.LocRotScale(source.location, Euler((0, 0, source.yaw)), source.scale)
    item.parent = rig if source.rigged else None
    item.matrix_basis = rig.matrix_basis.inverted() @ world if source.rigged else world
    return item


def _measure(item: Any) -> Json:
    vertices = [item.matrix_world @ vertex.co for vertex in item.data.vertices]
    hull = bmesh.new()
    bmesh.ops.convex_hull(hull, input=[hull.verts.new(vertex) for vertex in vertices])
    return {
        "vertices": [[round(c, 6) for c in vertex] for vertex in vertices],
        "faces": [list(polygon.vertices) for polygon in item.data.polygons],
        "hull_volume": float(f"{hull.calc_volume():.5g}"),
    }
