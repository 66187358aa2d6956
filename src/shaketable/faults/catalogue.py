"""Every kind of fault, and the built-in profiles. A released profile never changes."""

from shaketable.core.fault import Fault, Profile
from shaketable.faults.kinds.corrupt import Corrupt
from shaketable.faults.kinds.cut_stream import CutStream
from shaketable.faults.kinds.delay import Delay
from shaketable.faults.kinds.empty import Empty
from shaketable.faults.kinds.error import Error
from shaketable.faults.kinds.lost_ack import LostAck
from shaketable.faults.kinds.outage import Outage
from shaketable.faults.kinds.overload import Overload
from shaketable.faults.kinds.rate_limit import RateLimit
from shaketable.faults.kinds.silent_noop import SilentNoop
from shaketable.faults.kinds.stale_file import StaleFile
from shaketable.faults.kinds.timeout import Timeout
from shaketable.faults.kinds.truncate import Truncate

# A kind that is added later goes in `KINDS` alone.
_IN_PROFILES = (Corrupt, Delay, Empty, Error, LostAck, Outage, SilentNoop, StaleFile, Timeout, Truncate)
KINDS: dict[str, type[Fault]] = {kind.kind: kind for kind in (*_IN_PROFILES, CutStream, Overload, RateLimit)}

_WEIGHTS = {kind.kind: kind.weight for kind in _IN_PROFILES}
PROFILES = {
    "clean": Profile(rate=0, weights={}),
    "mild": Profile(rate=0.05, weights=_WEIGHTS),
    "moderate": Profile(rate=0.15, weights=_WEIGHTS),
    "severe": Profile(rate=0.30, weights=_WEIGHTS),
}
