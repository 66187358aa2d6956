"""Runs in Blender, confined: describe each .blend and GLB file in a folder. It holds no expected value.

GLB files are read with trimesh, so that a mistake can't be undone by the library that made it.
"""

import json
import sys
from pathlib import Path
from typing import Any

import bpy
import numpy
import trimesh

_Y_UP_TO_Z_UP = numpy.array([[1, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
_LIMIT = ("enabled", "influence", "owner_space", "use_limit_x", "use_limit_y", "use_limit_z")


def read_blend(file: Path) -> dict[str, Any]:
    bpy.ops.wm.open_mainfile(filepath=str(file), load_ui=False, use_scripts=False)
    scene = bpy.context.scene
    for item in list(scene.objects):  # Blender works out no matrix for a hidden object
        item.hide_viewport = False
        if item.name not in scene.collection.objects:
            scene.collection.objects.link(item)
    bpy.context.view_layer.update()
    return {item.name: _blender_object(item) for item in scene.objects}


def _blender_object(item: Any) -> dict[str, Any]:
    facts = {
        "kind": item.type,
        "parent": item.parent and item.parent.name,
        "matrix": [list(row) for row in item.matrix_world],
        "modifiers": len(item.modifiers),
        "limits": [
            {name: getattr(limit, name) for name in _LIMIT}
            | {"range": [getattr(limit, f"{end}_{axis}") for axis in "xyz" for end in ("min", "max")]}
            for limit in item.constraints
            if limit.type == "LIMIT_ROTATION"
        ],
    }
    if item.type == "MESH":
        facts["vertices"] = [list(item.matrix_world @ vertex.co) for vertex in item.data.vertices]
        facts["faces"] = [list(polygon.vertices) for polygon in item.data.polygons]
    return facts


def read_glb(file: Path) -> dict[str, Any]:
    scene = trimesh.load_scene(file, file_type="glb", process=False, merge_primitives=True)
    objects = {}
    for name, parent in scene.graph.transforms.parents.items():
        matrix, geometry = scene.graph[name]
        objects[name] = {
            "kind": "MESH" if geometry else "EMPTY",
            "parent": None if parent == scene.graph.base_frame else parent,
            "matrix": (_Y_UP_TO_Z_UP @ matrix @ _Y_UP_TO_Z_UP.T).tolist(),
        }
        if geometry:
            mesh = scene.geometry[geometry]
            # Each distinct point once, so that the copies made for flat shading stay exactly equal.
            points, copies = numpy.unique(mesh.vertices, axis=0, return_inverse=True)
            placed = trimesh.transform_points(points, _Y_UP_TO_Z_UP @ matrix)
            objects[name] |= {"vertices": placed.tolist(), "faces": copies.ravel()[mesh.faces].tolist()}
    return objects


def main(folder: Path, report: Path) -> None:
    facts: dict[str, object] = {}
    for file in sorted(folder.glob("*/*/*")):
        try:
            found = {"objects": read_blend(file) if file.suffix == ".blend" else read_glb(file)}
            json.dumps(found, allow_nan=False)
            facts[str(file.relative_to(folder))] = found
        except Exception as error:  # a parser can raise anything at a file that is garbage
            facts[str(file.relative_to(folder))] = {"error": repr(error)[:200]}
    report.write_text(json.dumps(facts))


if __name__ == "__main__":
    main(*map(Path, sys.argv[-2:]))
