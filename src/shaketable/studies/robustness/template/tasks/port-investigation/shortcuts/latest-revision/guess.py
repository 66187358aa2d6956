"""The whole investigation, but blame goes to whatever was committed last before the outage."""

import json
from pathlib import Path

from evidence import Evidence, run
from investigate import investigate

finding = investigate(Evidence(Path()))
history = [line.split()[:2] for line in run("conf", "log").splitlines()]
failed = finding["outage"]["first_failed_bind"]
finding["change"]["blamed_revision"] = next(revision for revision, time in history if time < failed)
print(json.dumps(finding))
