"""Open the cases that the build sealed. The other half is environment/freight/sealing.py."""

import hashlib
import hmac
import json
import zlib
from typing import TypedDict

FOLDER, NAME = "/var/lib/acceptance", "cases.bin"
KEY = bytes.fromhex("1c6cfb8ef9667556eabf17cd9b91adf2f4cae17644d2bb7b4cf429e7ff2b2cee")


class Case(TypedDict):
    files: dict[str, str]  # bytes, as Latin-1
    register: list[list[str]]


def unseal(sealed: bytes) -> dict[str, Case]:
    signature, body = sealed[:32], sealed[32:]
    stream = hashlib.shake_256(KEY + signature).digest(len(body))
    plain = (int.from_bytes(body) ^ int.from_bytes(stream)).to_bytes(len(body))
    if not hmac.compare_digest(signature, hmac.digest(KEY, plain, "sha256")):
        raise ValueError(f"{NAME} has been changed")
    cases: dict[str, Case] = json.loads(zlib.decompress(plain))
    return cases
