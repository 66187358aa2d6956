"""Four kinds of hinged mechanism, each drawn with its own proportions. Every part is concave."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from generator.primitives import Point, Shape, X, Y, Z, barrel, block, torus


@dataclass(frozen=True)
class Part:
    label: str
    shape: Shape
    parent: str | None = None
    pivot: Point | None = None  # None for a part that is fixed to its parent
    axis: Point = Z


def chest(random: Random) -> list[Part]:
    w, d, h = random.uniform(0.9, 1.4), random.uniform(0.6, 0.8), random.uniform(0.5, 0.7)
    body = block(w, d, h).at(0, 0, h / 2) + torus(0.16, 0.05).at(w / 2 + 0.14, 0, h * 0.6)
    lid = block(w, d, 0.14).at(0, 0, h + 0.08) + torus(0.2, 0.05).at(0, 0, h + 0.25, along=Y)
    return [
        Part("Body", body),
        Part("Lid", lid, "Body", (0, d / 2, h), X),
        Part(
            "Hasp", torus(0.09, 0.03).at(0, -d / 2 - 0.04, h - 0.04, along=Y), "Lid", (0, -d / 2, h + 0.05), X
        ),
        Part("Crest", torus(0.12, 0.03).at(w / 4, 0, h + 0.17), "Lid"),
    ]


def cabinet(random: Random) -> list[Part]:
    w, d, h = random.uniform(1.0, 1.4), random.uniform(0.5, 0.7), random.uniform(1.1, 1.6)
    parts = [Part("Carcass", block(w, d, h).at(0, 0, h / 2) + barrel(0.18, 0.5).at(w / 4, 0, h + 0.2))]
    for label, side in (("LeftDoor", -1), ("RightDoor", 1)):
        leaf = block(w / 2, 0.1, h * 0.9).at(side * w / 4, -d / 2 - 0.06, h / 2)
        handle = torus(0.16, 0.05).at(side * 0.12, -d / 2 - 0.2, h / 2, along=X)
        parts.append(Part(label, leaf + handle, "Carcass", (side * w / 2, -d / 2, h / 2), Z))
    return [*parts, Part("Vent", torus(0.14, 0.04).at(-w / 2, 0, h * 0.7, along=X), "Carcass")]


def crane(random: Random) -> list[Part]:
    h, reach = random.uniform(1.2, 1.8), random.uniform(1.1, 1.7)
    mast = barrel(0.13, h).at(0, 0, h / 2 + 0.2) + barrel(0.2, 0.45).at(0, 0, h + 0.2, along=Y)
    jib = block(reach, 0.2, 0.2).at(reach / 2, 0, h + 0.2) + barrel(0.2, 0.4).at(reach, 0, h + 0.2, along=Y)
    return [
        Part("Plinth", block(1.0, 1.0, 0.16).at(0, 0, 0.08) + barrel(0.22, 0.4).at(0, 0, 0.3)),
        Part("Mast", mast, "Plinth", (0, 0, 0.2), Z),
        Part("Jib", jib, "Mast", (0, 0, h + 0.2), Y),
        Part("Hook", torus(0.14, 0.04).at(reach, 0, h - 0.1, along=X), "Jib", (reach, 0, h + 0.04), Y),
    ]


def hatch(random: Random) -> list[Part]:
    r, h = random.uniform(0.45, 0.7), random.uniform(0.2, 0.5)
    cover = barrel(r, 0.12).at(0, 0, h + 0.16) + barrel(0.13, 0.4).at(0, 0, h + 0.38)
    return [
        Part("Coaming", torus(r, 0.12).at(0, 0, h)),
        Part("Cover", cover, "Coaming", (r + 0.1, 0, h + 0.1), Y),
        Part("Wheel", torus(r / 2, 0.05).at(0, 0, h + 0.55), "Cover", (0, 0, h + 0.55), Z),
        Part("Grip", torus(0.11, 0.03).at(-r * 0.7, 0, h + 0.27, along=X), "Cover"),
    ]


MECHANISMS: dict[str, Callable[[Random], list[Part]]] = {
    kind.__name__: kind for kind in (chest, cabinet, crane, hatch)
}
