"""Encrypt and sign the verifier's cases, which have to travel in the agent's image.

The other half, with the same key, is tests/sealed.py.
"""

import hashlib
import hmac
import json
import zlib
from collections.abc import Mapping

from .dataset import Dataset

KEY = bytes.fromhex("1c6cfb8ef9667556eabf17cd9b91adf2f4cae17644d2bb7b4cf429e7ff2b2cee")


def seal(datasets: Mapping[str, Dataset]) -> bytes:
    cases = {
        name: {
            "files": {path: content.decode("latin-1") for path, content in data.files.items()},
            "register": data.register,
        }
        for name, data in datasets.items()
    }
    plain = zlib.compress(json.dumps(cases, ensure_ascii=False).encode(), 1)
    # The signature doubles as the nonce, so one seed always gives the same bytes.
    signature = hmac.digest(KEY, plain, "sha256")
    stream = hashlib.shake_256(KEY + signature).digest(len(plain))
    return signature + (int.from_bytes(plain) ^ int.from_bytes(stream)).to_bytes(len(plain))
