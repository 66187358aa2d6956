"""The whole investigation, but blame goes to the last lease_ports edit in any file that the holder loaded."""

import json
from pathlib import Path

from evidence import Evidence
from investigate import investigate

evidence = Evidence(Path())
finding = investigate(evidence)
own, revisions = f"services/{finding['holder']['service']}", evidence.revisions()
place = revisions.index(finding["change"]["loaded_revision"])
while True:
    after, before = evidence.tree(revisions[place]), evidence.tree(revisions[place + 1])
    files = own, f"hosts/{after[own]['host']}", f"profiles/{after[own]['profile']}"
    if any(after[file].get("lease_ports") != before[file].get("lease_ports") for file in files):
        break
    place += 1
finding["change"]["blamed_revision"] = revisions[place]
print(json.dumps(finding))
