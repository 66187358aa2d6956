"""Every kind of fault, and the built-in profiles. A released profile never changes."""

from shaketable.core.fault import Fault, Profile
from shaketable.faults.kinds.error import Error
from shaketable.faults.kinds.lost_ack import LostAck
from shaketable.faults.kinds.truncate import Truncate

KINDS: dict[str, type[Fault]] = {kind.kind: kind for kind in (Error, Truncate, LostAck)}

_WEIGHTS = {"error": 1.0, "truncate": 1.0, "lost_ack": 1.0}
PROFILES = {
    "clean": Profile(rate=0, weights={}),
    "mild": Profile(rate=0.05, weights=_WEIGHTS),
    "moderate": Profile(rate=0.15, weights=_WEIGHTS),
    "severe": Profile(rate=0.30, weights=_WEIGHTS),
}
