"""The process that a run starts to update its report once. It prints the CPU time that it took."""

import os
import signal
import sys
import threading
from contextlib import redirect_stdout, suppress
from pathlib import Path

_NICENESS = 10


def main(run: Path) -> None:
    os.nice(_NICENESS)
    with suppress(OSError):  # if memory runs out, Linux then kills this process and not the run
        Path("/proc/self/oom_score_adj").write_text("1000")
    threading.Thread(target=_end_with_the_run, daemon=True).start()
    with redirect_stdout(sys.stderr):  # a study from another package may print
        from shaketable import outputs

        outputs.update_report(run, live=True)
    print(sum(os.times()[:4]))


def _end_with_the_run() -> None:
    """End when the run closes our standard input, since a later page could replace a newer report."""
    os.read(0, 1)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
