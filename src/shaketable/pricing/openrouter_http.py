"""One bounded GET from OpenRouter."""

import json
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from shaketable.core.errors import ShaketableError
from shaketable.core.secrets import redact

TIMEOUT_SEC = 30
MAX_BYTES = 32 << 20


class KeyRefused(ShaketableError):
    """OpenRouter doesn't know the key, so no call with it can work."""


async def get_data(url: str, key: str | None = None) -> object:
    """The `data` of the answer, or None for a 404."""

    def failure(problem: str, kind: type[ShaketableError] = ShaketableError) -> ShaketableError:
        # Cut only once the key is gone, or half of it could stay.
        words = redact(f"OpenRouter at {url} {problem}", [key or ""])[:500]
        return kind(" ".join("".join(c if c.isprintable() else " " for c in words).split()))

    import aiohttp  # slow to import, and most plans need no look-up

    if key and not (key.isascii() and key.isprintable()):
        raise failure("wasn't asked: the key holds a line break or another stray character.", KeyRefused)
    content = bytearray()
    try:
        async with (
            aiohttp.ClientSession(
                timeout=aiohttp.ClientTimeout(total=TIMEOUT_SEC), trust_env=not on_loopback(url)
            ) as session,
            session.get(
                url, headers={"Authorization": f"Bearer {key}"} if key else {}, allow_redirects=False
            ) as response,
        ):
            async for chunk in response.content.iter_any():
                content += chunk
                if len(content) > MAX_BYTES:
                    raise failure(f"answered with more than {MAX_BYTES:,} bytes.")
    except TimeoutError:
        raise failure(f"gave no answer in {TIMEOUT_SEC} seconds.") from None
    except aiohttp.ClientResponseError as error:
        # Its own words would quote a proxy's password, or a cut piece of what the server sent.
        raise failure(f"couldn't be reached: {type(error).__name__} ({error.status})") from None
    except (aiohttp.ClientError, ValueError) as error:
        raise failure(f"couldn't be reached: {str(error) or type(error).__name__}") from None

    if response.status == 404:
        return None
    text = content.decode(errors="replace")
    if response.status != 200:
        refused = key and response.status == 401
        raise failure(f"answered {response.status}: {text}", KeyRefused if refused else ShaketableError)
    with suppress(ValueError, RecursionError):
        if isinstance(body := json.loads(text), dict) and body.get("data") is not None:
            return body["data"]
    raise failure(f"answered with no data: {text}")


def on_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"
