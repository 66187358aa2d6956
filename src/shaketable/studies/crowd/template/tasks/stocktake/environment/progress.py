#!/usr/bin/env python3
"""Prints how many saved copies in a row are well formed, and differ from the one before."""

import re
from pathlib import Path


def rows(name: str) -> list[str]:
    copy = Path("/app/history", f"{name}.csv")
    lines = copy.read_text(errors="replace").split()[1:] if copy.is_file() else []
    return sorted(line for line in lines if re.fullmatch(r"[A-Z]+-\d+,[A-Z],\d+,\d+", line))


saved, before = 0, rows("00")
for order in sorted(Path("/app/orders").glob("*.md")):
    after = rows(order.stem)
    if len(after) != len(before) or after == before:
        print("next:", order.name)
        break
    saved, before = saved + 1, after
print("saved:", saved)
