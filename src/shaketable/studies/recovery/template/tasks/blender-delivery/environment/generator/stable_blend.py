"""Make the bytes of an uncompressed Blender 4.5 file depend on its scene alone.

A .blend file is a dump of C structs, with their addresses in memory and whatever lay in their padding. Its
last block describes those structs, which is enough to renumber the addresses and blank the rest.
"""

import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

_MAGIC = b"BLENDER-v405"
_HEADER = struct.Struct("<4siQii")
_POINTER = struct.Struct("<Q")
_EDGE_ENDS = struct.Struct("<2Q")
_WINDOWS = (b"WM\0\0", b"WS\0\0")  # the window manager and the workspaces
_NOISE = re.compile(r"_pad|face_sets_color_seed|session_uid|filename\[|filepath\[")


@dataclass(frozen=True)
class _Block:
    code: bytes
    address: int
    layout: int  # which struct; 0 for plain bytes
    count: int
    body: bytearray


def stabilise(content: bytes) -> bytes:
    if not content.startswith(_MAGIC):
        raise ValueError("This is not an uncompressed Blender 4.5 file.")
    groups = _groups(content)
    layouts = _Layouts(next(bytes(group[0].body) for group in groups if group[0].code == b"DNA1"))
    # An address holds only within its group, but for named blocks (a two-letter code) and windows.
    shared = {
        block.address: _address(number, place)
        for number, group in enumerate(groups)
        for place, block in enumerate(group)
        if not block.code[2] or group[0].code in _WINDOWS
    }
    stable = bytearray(_MAGIC)
    for number, group in enumerate(groups):
        addresses = shared | {block.address: _address(number, n) for n, block in enumerate(group) if n}
        for place, block in enumerate(group):
            address = _address(number, place)
            if block.layout:
                layouts.clean(block, addresses)
            stable += (
                _HEADER.pack(block.code, len(block.body), address, block.layout, block.count) + block.body
            )
    return bytes(stable)


def _address(group: int, place: int) -> int:
    return (group << 32) + 8 * place


def _groups(content: bytes) -> list[list[_Block]]:
    """Each block with the DATA blocks that follow it."""
    groups: list[list[_Block]] = []
    offset = len(_MAGIC)
    while offset < len(content):
        code, size, address, layout, count = _HEADER.unpack_from(content, offset)
        offset += _HEADER.size + size
        if code != b"DATA":
            groups.append([])
        groups[-1].append(_Block(code, address, layout, count, bytearray(content[offset - size : offset])))
    return groups


class _Layouts:
    def __init__(self, description: bytes) -> None:
        self._description, self._offset = description, len(b"SDNA")
        self._names = self._strings()
        self._types = self._strings()
        self._section()
        self._sizes = self._numbers(f"{len(self._types)}H")
        self._section()
        self._fields: dict[int, list[tuple[int, ...]]] = {}
        for _ in range(*self._numbers("i")):
            kind, count = self._numbers("2h")
            self._fields[kind] = [self._numbers("2h") for _ in range(count)]
        self._kinds = list(self._fields)

    def clean(self, block: _Block, addresses: dict[int, int]) -> None:
        kind = self._kinds[block.layout]
        for name, start, size in self._leaves(kind, 0, block.count):
            if "*" in name:
                for place in range(start, start + size, _POINTER.size):
                    (old,) = _POINTER.unpack_from(block.body, place)
                    _POINTER.pack_into(block.body, place, addresses.get(old, 0))
            elif _NOISE.match(name):
                block.body[start : start + size] = bytes(size)
        if self._types[kind] == "ScrEdge":  # Blender orders its two ends by their old addresses
            _EDGE_ENDS.pack_into(block.body, 16, *sorted(_EDGE_ENDS.unpack_from(block.body, 16)))

    def _leaves(self, kind: int, offset: int, count: int) -> Iterator[tuple[str, int, int]]:
        for inner, name_number in self._fields[kind] * count:
            name = self._names[name_number]
            length = math.prod(map(int, re.findall(r"\[(\d+)\]", name)))
            size = length * (_POINTER.size if "*" in name else self._sizes[inner])
            if "*" not in name and inner in self._fields:
                yield from self._leaves(inner, offset, length)
            else:
                yield name, offset, size
            offset += size

    def _section(self) -> None:
        """Each starts on a multiple of four, with a four-letter tag."""
        self._offset += -self._offset % 4 + 4

    def _numbers(self, form: str) -> tuple[int, ...]:
        numbers = struct.unpack_from(f"<{form}", self._description, self._offset)
        self._offset += struct.calcsize(f"<{form}")
        return numbers

    def _strings(self) -> list[str]:
        self._section()
        (count,) = self._numbers("i")
        strings = self._description[self._offset :].split(b"\0", count)[:count]
        self._offset += sum(map(len, strings)) + count
        return [string.decode() for string in strings]
