from shaketable.core.fault import Fault


class StaleFile(Fault):
    """The task's `stale_files` show their old content, until a turn reads one. See `faults/swap.py`."""

    kind = "stale_file"
    site = "file"
    announced = False
    weight = 1
    verbs = ("shell", "read")
