"""Measurements of a mesh in world space."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

Vector = Sequence[float]
_SPREAD = 96
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


def _directions() -> Iterator[Vector]:
    """Unit vectors spread evenly over the sphere."""
    for step in range(_SPREAD):
        z, angle = (2 * step + 1) / _SPREAD - 1, step * _GOLDEN_ANGLE
        yield math.sqrt(1 - z * z) * math.cos(angle), math.sqrt(1 - z * z) * math.sin(angle), z


@dataclass(frozen=True)
class Mesh:
    vertices: Sequence[Vector]
    faces: Sequence[Sequence[int]]

    @cached_property
    def triangles(self) -> list[tuple[Vector, Vector, Vector]]:
        """Corners are given by place, which merges the vertices that share one."""
        at = [tuple(vertex) for vertex in self.vertices]
        return [(at[f[0]], at[f[n]], at[f[n + 1]]) for f in self.faces for n in range(1, len(f) - 1)]

    @cached_property
    def size(self) -> float:
        return math.hypot(*(max(values) - min(values) for values in zip(*self.vertices, strict=True)))

    @cached_property
    def area(self) -> float:
        return sum(math.hypot(*_normal(*triangle)) for triangle in self.triangles) / 2

    @cached_property
    def volume(self) -> float:
        """Negative where a closed mesh faces inward."""
        return sum(_dot(triangle[0], _normal(*triangle)) for triangle in self.triangles) / 6

    @cached_property
    def is_closed(self) -> bool:
        edges = Counter(edge for a, b, c in self.triangles for edge in ((a, b), (b, c), (c, a)))
        return all(count == 1 and edges[end, start] == 1 for (start, end), count in edges.items())

    @cached_property
    def reaches(self) -> list[float]:
        return [max(a * x + b * y + c * z for x, y, z in self.vertices) for a, b, c in _directions()]

    def strays_from(self, source: "Mesh") -> float:
        """The largest difference in reach, as a share of the source's size."""
        return max(abs(a - b) for a, b in zip(self.reaches, source.reaches, strict=True)) / source.size


def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def _normal(a: Vector, b: Vector, c: Vector) -> Vector:
    """As long as twice the triangle's area."""
    (x, y, z), (u, v, w) = ([p - q for p, q in zip(corner, a, strict=True)] for corner in (b, c))
    return y * w - z * v, z * u - x * w, x * v - y * u
