"""Blender: measuring a mesh, and deriving others from it."""

from typing import Any

import bmesh
import bpy

from worker.storage import canonical, digest


def fingerprint(mesh: Any) -> str:
    vertices = [[round(c * 10000) for c in vertex.co] for vertex in mesh.vertices]
    faces = [list(polygon.vertices) for polygon in mesh.polygons]
    return digest(canonical({"vertices": vertices, "faces": faces}))


def triangle_count(mesh: Any) -> int:
    return sum(len(polygon.vertices) - 2 for polygon in mesh.polygons)


def decimated(source: Any, ratio: float) -> Any:
    modifier = source.modifiers.new("Decimate", "DECIMATE")
    modifier.ratio, modifier.use_collapse_triangulate = ratio, True
    mesh = bpy.data.meshes.new_from_object(source.evaluated_get(bpy.context.evaluated_depsgraph_get()))
    source.modifiers.remove(modifier)
    mesh.validate()  # collapsing can leave a face twice, which the exporter would drop
    return mesh


def convex_hull(source: Any) -> Any:
    hull = bmesh.new()
    bmesh.ops.convex_hull(hull, input=[hull.verts.new(vertex.co) for vertex in source.data.vertices])
    bmesh.ops.delete(hull, geom=[vertex for vertex in hull.verts if not vertex.link_faces])
    bmesh.ops.recalc_face_normals(hull, faces=hull.faces)
    mesh = bpy.data.meshes.new("Hull")
    hull.to_mesh(mesh)
    hull.free()
    return mesh
