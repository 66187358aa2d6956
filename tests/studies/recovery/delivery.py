"""Where the task is, and its mutants."""

import re
from pathlib import Path

import shaketable

TEMPLATE = Path(shaketable.__file__).parent / "studies/recovery/template"
TASK = TEMPLATE / "tasks/blender-delivery"
# Each mutant's solve.sh names the dimension that it is for.
MUTANTS = {
    file.parent.name: re.search(r"^# Fails: (\w+)$", file.read_text(), re.MULTILINE)[1]
    for file in sorted(TASK.glob("shortcuts/*/solve.sh"))
}
