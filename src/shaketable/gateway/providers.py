"""The last stage: a model behind HTTP, or a script."""

import asyncio
import copy
import email.utils
import json
import time
from contextlib import suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

import aiohttp

from shaketable.core.model import Model, Reply, Script
from shaketable.core.secrets import redact
from shaketable.gateway.stage import Request
from shaketable.wire import untrusted
from shaketable.wire.dialects import DIALECTS
from shaketable.wire.failures import Cause, ProviderError, cause_of, error_inside

MAX_REPLY_BYTES = 32 << 20
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=30, sock_read=1800)
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def open_session(model: Model) -> aiohttp.ClientSession:
    async def sent(_: aiohttp.ClientSession, context: SimpleNamespace, __: object) -> None:
        context.trace_request_ctx["on_sent"]()

    trace = aiohttp.TraceConfig()
    trace.on_request_headers_sent.append(sent)
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=_TIMEOUT,
        trace_configs=[trace],
        cookie_jar=aiohttp.DummyCookieJar(),  # trials share the session, and must share nothing else
        trust_env=urlsplit(model.base_url or "").hostname not in _LOOPBACK,
    )


class HttpProvider:
    def __init__(self, session: aiohttp.ClientSession, model: Model, key: str | None) -> None:
        self._session = session
        self._dialect = DIALECTS[model.api]
        self._model = model
        self._url = f"{model.base_url}{self._dialect.path}"
        self._key = key
        self._reached = False

    async def __call__(self, request: Request) -> Reply:
        try:
            async with self._session.post(
                self._url,
                json=request.body,
                headers=self._dialect.headers(self._key),
                allow_redirects=False,
                trace_request_ctx={"on_sent": request.on_sent},
            ) as response:
                text = self._without_key(await self._read(response))
        except (aiohttp.ClientError, TimeoutError) as error:
            never_there = isinstance(error, aiohttp.ClientConnectorError) and not self._reached
            cause = Cause.MISCONFIGURED if never_there else Cause.PASSING
            message = self._without_key(f"{self._url} gave no reply: {error or type(error).__name__}")
            raise ProviderError(cause, None, message) from None
        self._reached = True
        if response.status != 200:
            raise self._error(
                response.status, text, _seconds_to_wait(response.headers.get("Retry-After", ""))
            )
        try:
            body = untrusted.loads(text)
            if isinstance(body, dict) and (inside := error_inside(body)):
                raise self._error(200, json.dumps(inside))
            return self._dialect.parse(body)
        except ValueError:
            message = f"{self._url} answered with no {self._model.api} reply: {text:.300}"
            raise ProviderError(Cause.PASSING, 200, message) from None

    async def _read(self, response: aiohttp.ClientResponse) -> str:
        content = bytearray()
        async for chunk in response.content.iter_any():
            content += chunk
            if len(content) > MAX_REPLY_BYTES:
                message = f"{self._url} answered with more than {MAX_REPLY_BYTES >> 20} MiB."
                raise ProviderError(Cause.BAD_REQUEST, response.status, message)
        return content.decode(errors="replace")

    def _without_key(self, text: str) -> str:
        return redact(text, [self._key or ""])

    def _error(self, status: int, text: str, retry_after: float | None = None) -> ProviderError:
        cause = cause_of(status, text)
        message = f"{self._url} answered {status}: {' '.join(text[:1000].split())}"
        if cause is Cause.MISCONFIGURED and status in (401, 403):
            variable = self._model.api_key_env
            message += f"\nCheck the key in {variable}." if variable else "\nName its key with api_key_env."
        elif cause is Cause.MISCONFIGURED:
            message += "\nCheck the model's base_url and id."
        return ProviderError(cause, status, message, retry_after)


def _seconds_to_wait(header: str) -> float | None:
    with suppress(ValueError):
        return max(0.0, float(header))
    with suppress(ValueError):
        return email.utils.parsedate_to_datetime(header).timestamp() - time.time()
    return None


class ScriptedProvider:
    def __init__(self, model: Model, script: Script) -> None:
        self._model = model
        self._script = script

    async def __call__(self, request: Request) -> Reply:
        await asyncio.sleep(0)
        request.on_sent()
        message = self._script(copy.deepcopy(request.body["messages"]))
        body = {"model": self._model.id, "provider": "scripted", "choices": [{"message": message}]}
        return DIALECTS["openai-chat"].parse(body)
