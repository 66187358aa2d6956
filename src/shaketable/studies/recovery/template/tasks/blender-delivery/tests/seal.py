"""Carry an instance from the build to the verifier, through a file system that the agent controls.

The generator and tests/ hold the same copy of this file. The agent sees neither.
"""

import hashlib
import hmac
import json
import zlib
from base64 import b64decode, b64encode
from typing import Any

PATH = "/opt/delivery/instance.sealed"
_KEY = bytes.fromhex("191a5c589749e811baa33223ebf4a21e89b03ddeee6ae8262a83d1b916edcaaa")
_TAG_BYTES = 32
_BYTES = "$bytes"


def seal(value: object) -> bytes:
    plain = zlib.compress(json.dumps(value, default=lambda raw: {_BYTES: b64encode(raw).decode()}).encode())
    tag = hmac.digest(_KEY, plain, "sha256")  # also the nonce, so that sealing needs no chance
    return tag + _masked(plain, tag)


def unseal(sealed: bytes) -> Any:
    tag = sealed[:_TAG_BYTES]
    plain = _masked(sealed[_TAG_BYTES:], tag)
    if not hmac.compare_digest(tag, hmac.digest(_KEY, plain, "sha256")):
        raise ValueError(f"{PATH} has been changed")
    return json.loads(
        zlib.decompress(plain), object_hook=lambda o: b64decode(o[_BYTES]) if _BYTES in o else o
    )


def _masked(content: bytes, tag: bytes) -> bytes:
    stream = hashlib.shake_256(_KEY + tag).digest(len(content))
    return (int.from_bytes(content) ^ int.from_bytes(stream)).to_bytes(len(content))
