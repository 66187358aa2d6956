from shaketable.core.fault import Fault


class SilentNoop(Fault):
    """The call reports success, and did nothing."""

    kind = "silent_noop"
    site = "world"
    announced = False
    weight = 1
    verbs = ("shell", "write")
    runs = False
