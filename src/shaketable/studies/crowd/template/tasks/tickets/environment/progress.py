#!/usr/bin/env python3
"""Lists the tickets that have no well-formed answer, then prints how many have one."""

import re
from pathlib import Path

answered = 0
for ticket in sorted(Path("/app/tickets").glob("*.md")):
    answer = Path("/app/answers", f"{ticket.stem}.txt")
    if answer.is_file() and re.fullmatch(rb"\s*\d+\s*", answer.read_bytes()):
        answered += 1
    else:
        print("open:", ticket.stem)
print("answered:", answered)
