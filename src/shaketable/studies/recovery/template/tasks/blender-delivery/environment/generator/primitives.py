"""Closed meshes from arithmetic. Blender's own primitives order their faces differently on each run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

Point = tuple[float, ...]
X, Y, Z = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)


@dataclass(frozen=True)
class Shape:
    vertices: list[Point]
    faces: list[tuple[int, ...]]

    def __add__(self, other: "Shape") -> "Shape":
        shifted = [tuple(index + len(self.vertices) for index in face) for face in other.faces]
        return Shape(self.vertices + other.vertices, self.faces + shifted)

    def at(self, *centre: float, along: Point = Z) -> "Shape":
        """Moved to `centre`, with its Z axis laid along one of the three axes."""
        turn = (2 - along.index(1.0)) % 3
        turned = (vertex[turn:] + vertex[:turn] for vertex in self.vertices)
        return Shape([tuple(a + b for a, b in zip(v, centre, strict=True)) for v in turned], self.faces)


def block(width: float, depth: float, height: float) -> Shape:
    """A box with rounded edges: a superellipsoid."""

    def squared_off(value: float) -> float:
        return math.copysign(abs(value) ** 0.3, value)

    latitudes = [math.pi * (ring / 9 - 0.5) for ring in range(1, 9)]
    rings = [
        [
            (
                width / 2 * squared_off(math.cos(latitude)) * squared_off(math.cos(angle)),
                depth / 2 * squared_off(math.cos(latitude)) * squared_off(math.sin(angle)),
                height / 2 * squared_off(math.sin(latitude)),
            )
            for angle in _circle(16)
        ]
        for latitude in latitudes
    ]
    return _capped(rings, height)


def barrel(radius: float, length: float) -> Shape:
    """A cylinder with chamfered ends."""
    profile = [(0.8, -0.5), (1.0, -0.42), (1.0, 0.0), (1.0, 0.42), (0.8, 0.5)]
    return _capped([_ring(radius * wide, length * high) for wide, high in profile], length)


def torus(radius: float, thickness: float) -> Shape:
    rings = [_ring(radius + thickness * math.cos(angle), thickness * math.sin(angle)) for angle in _circle(8)]
    return Shape([vertex for ring in rings for vertex in ring], _bands(rings, len(rings)))


def _circle(steps: int) -> list[float]:
    return [math.tau * (step + 0.5) / steps for step in range(steps)]


def _ring(radius: float, height: float) -> list[Point]:
    return [(radius * math.cos(angle), radius * math.sin(angle), height) for angle in _circle(14)]


def _bands(rings: Sequence[Sequence[Point]], count: int) -> list[tuple[int, ...]]:
    around = len(rings[0])
    corners = ((0, 0), (0, 1), (1, 1), (1, 0))
    return [
        tuple((ring + up) % len(rings) * around + (step + on) % around for up, on in corners)
        for ring in range(count)
        for step in range(around)
    ]


def _capped(rings: Sequence[Sequence[Point]], height: float) -> Shape:
    vertices = [vertex for ring in rings for vertex in ring]
    around, bottom = len(rings[0]), len(vertices)
    faces, last = _bands(rings, len(rings) - 1), bottom - around
    for step in range(around):
        following = (step + 1) % around
        faces += [(bottom, following, step), (bottom + 1, last + step, last + following)]
    return Shape([*vertices, (0.0, 0.0, -height / 2), (0.0, 0.0, height / 2)], faces)
