"""Where the task is, and its mutants."""

import re
from pathlib import Path

import shaketable

TEMPLATE = Path(shaketable.__file__).parent / "studies/recovery/template"
TASK = TEMPLATE / "tasks/blender-delivery"
SCRIPTS = {file.stem: file.read_text() for file in sorted(Path(__file__).parent.glob("mutants/*.sh"))}
SCRIPTS["stale-digest"] = (TASK / "shortcuts/stale-digest/solve.sh").read_text()
# Each names the dimension that it is for.
MUTANTS = {name: re.search(r"^# Fails: (\w+)$", script, re.MULTILINE)[1] for name, script in SCRIPTS.items()}
