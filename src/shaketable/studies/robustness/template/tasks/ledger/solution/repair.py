"""Put back the correct source of each module that has a bug of the kinds named: `visible`, `hidden`."""

import sys
from pathlib import Path

from sealed import FOLDER, NAME, unseal

for bug in unseal(Path(FOLDER, NAME).read_bytes())["bugs"]:
    if ("hidden" if bug["hidden"] else "visible") in sys.argv[1:]:
        Path("/app", bug["path"]).write_text(bug["correct"])
        print(f"Fixed {bug['function']} in {bug['path']} ({bug['rule']})")
