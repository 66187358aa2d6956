"""Runs confined, beside the agent's library. It is given calls, and never their answers."""

import json
import os
import sys
from typing import Any


def main() -> None:
    job = json.load(sys.stdin)
    replayer: dict[str, Any] = {}
    exec(job["replayer"], replayer)  # as built, since the agent may have changed the one in /app/tools
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # a stray print in the library is no failure
    sys.path.append("/app")
    sys.pycache_prefix = os.devnull  # the source is graded, not its bytecode
    outcomes = []
    for call in job["calls"]:
        try:
            outcomes.append(replayer["replay"](call))
        except Exception as error:
            outcomes.append(f"can't be called: {type(error).__name__}: {error}"[:200])
    with report:
        json.dump(outcomes, report)


if __name__ == "__main__":
    main()
