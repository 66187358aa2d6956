"""The verifier's measurements, against shapes whose answers are known."""

import math
from itertools import product

import pytest
from scipy.spatial import ConvexHull

CORNERS = list(product((0, 2), (0, 3), (0, 6)))
FACES = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]


def test_a_box(task):
    box = task.geometry.Mesh(CORNERS, FACES)
    assert (len(box.triangles), box.size, box.area, box.volume, box.is_closed) == (12, 7, 72, 36, True)


def test_a_box_that_faces_inward_has_a_negative_volume(task):
    assert task.geometry.Mesh(CORNERS, [face[::-1] for face in FACES]).volume == -36


@pytest.mark.parametrize("faces", [FACES[1:], [FACES[0][::-1], *FACES[1:]], FACES * 2])
def test_a_hole_a_flipped_face_or_a_doubled_skin_is_not_closed(task, faces):
    assert not task.geometry.Mesh(CORNERS, faces).is_closed


def test_vertices_at_one_place_are_merged(task):
    split = [CORNERS[corner] for face in FACES for corner in face]
    assert task.geometry.Mesh(split, [range(start, start + 4) for start in range(0, 24, 4)]).is_closed


@pytest.mark.parametrize("shift", [(0.7, 0, 0), (0, -0.7, 0), (0, 0, 0.7)])
def test_a_shift_shows_in_the_reach(task, shift):
    moved = [[a + b for a, b in zip(corner, shift, strict=True)] for corner in CORNERS]
    strays = task.geometry.Mesh(moved, FACES).strays_from(task.geometry.Mesh(CORNERS, FACES))
    assert 0.097 < strays <= 0.1


def test_the_primitives_are_closed_and_face_outward(task):
    block, barrel, torus = (
        task.primitives.block(1, 2, 3),
        task.primitives.barrel(1, 2),
        task.primitives.torus(2, 0.5),
    )
    for shape, most in ((block, 6), (barrel, 2 * math.pi), (torus, math.pi**2)):
        mesh = task.geometry.Mesh(shape.vertices, shape.faces)
        assert mesh.is_closed
        assert 0.8 * most < mesh.volume < most
    assert task.geometry.Mesh(barrel.vertices, barrel.faces).volume == pytest.approx(
        ConvexHull(barrel.vertices).volume
    )
