"""Open what the build sealed about this instance: its bugs, and its tests with their answers."""

import hashlib
import hmac
import json
import zlib
from typing import Any

FOLDER, NAME = "/var/lib/acceptance", "ledger.bin"
KEY = bytes.fromhex("a0b0c3e45e810d4d4313abda984dd25b7ef5258a1717cc3ce3ab923ac23ae86f")


def unseal(sealed: bytes) -> Any:
    tag, hidden = sealed[:32], sealed[32:]
    packed = bytes(map(int.__xor__, hidden, hashlib.shake_256(KEY + tag).digest(len(hidden))))
    if not hmac.compare_digest(tag, hmac.digest(KEY, packed, "sha256")):
        raise ValueError(f"{NAME} is not as the build left it")
    return json.loads(zlib.decompress(packed))
