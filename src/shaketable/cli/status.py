"""Exit statuses."""

CHECK_FAILED = 1
BAD_INPUT = 2
STOPPED = 3
