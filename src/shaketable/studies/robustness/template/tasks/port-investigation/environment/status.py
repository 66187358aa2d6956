"""The status service: what happened on one port of one host, in a short window, a page at a time."""

import argparse
import json
import math
import zlib
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

PAGE_SIZE = 20
LONGEST_WINDOW_SEC = 15 * 60
SAMPLE_SEC = 12
PARAMETERS = ("host", "port", "from", "to")


class Journal:
    def __init__(self, file: Path) -> None:
        saved = json.loads(file.read_text())
        self.hosts: list[str] = saved["hosts"]
        self.end: int = saved["end"]
        self.sockets: dict[tuple[str, int], list[dict[str, Any]]] = defaultdict(list)
        for socket in saved["sockets"]:
            self.sockets[socket["host"], socket["port"]].append(socket)

    def answer(self, query: dict[str, str]) -> str:
        """One page of text, or a ValueError that tells the caller what to change."""
        if not set(PARAMETERS) <= query.keys() <= {*PARAMETERS, "page"}:
            raise ValueError(f"a query takes {', '.join(PARAMETERS)} and, if you wish, page")
        if query["host"] not in self.hosts:
            raise ValueError(f"host must be one of {', '.join(self.hosts)}")
        port = _number("port", query["port"], 65535)
        since, until = _time("from", query["from"]), _time("to", query["to"])
        if not 0 < until - since <= LONGEST_WINDOW_SEC:
            raise ValueError(f"to must be after from, by {LONGEST_WINDOW_SEC // 60} minutes at most")
        window = range(since, min(until, self.end))
        sockets = self.sockets.get((query["host"], port), [])
        events = sorted(
            (event for socket in sockets for event in _events(socket, window)), key=lambda e: e[0]
        )
        pages = max(1, math.ceil(len(events) / PAGE_SIZE))
        page = _number("page", query.get("page", "1"), pages)
        shown = events[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
        lines = [f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%SZ} {text}\n" for time, text in shown]
        return "".join(lines) + f"-- page {page} of {pages}, {len(events)} events in all\n"


def _number(name: str, text: str, highest: int) -> int:
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= highest):
        raise ValueError(f"{name} must be a number from 1 to {highest}")
    return int(text)


def _time(name: str, text: str) -> int:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        time = None
    if time is None or time.tzinfo is None:
        raise ValueError(f"{name} must be a time with its zone, such as 2026-01-31T09:30:00Z")
    return int(time.timestamp())


def _events(socket: dict[str, Any], window: range) -> Iterator[tuple[int, str]]:
    name = f"sock={socket['id']}"
    if socket["opened"] in window:
        text = "sock={id} proto={protocol} local={address}:{port} pid={pid}".format_map(socket)
        text = f"connect {text} peer={socket['peer']}" if socket["peer"] else f"bind {text}"
        yield socket["opened"], text + (f" for={socket['client']}" if socket["client"] else "")
    if socket["protocol"] == "tcp" and not socket["peer"]:
        # Samples follow from the socket's id, so they needn't be stored and never change.
        for slot in range(window.start // SAMPLE_SEC, window.stop // SAMPLE_SEC + 1):
            noise = zlib.crc32(f"{socket['id']} {slot}".encode())
            time = slot * SAMPLE_SEC + noise % SAMPLE_SEC
            if time in window and socket["opened"] < time < socket["closed"]:
                peer = "127.0.0.1" if socket["address"] == "127.0.0.1" else f"10.40.9.{2 + noise % 23}"
                yield time, f"accept {name} peer={peer}:{32768 + noise % 28001}"
    if socket["closed"] in window:
        yield socket["closed"], f"close {name}"


def make_server(journal: Journal, address: tuple[str, int]) -> ThreadingTCPServer:
    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_GET(self) -> None:
            try:
                url = urlsplit(self.path)
                if url.path == "/ports":
                    status, text = 200, journal.answer(dict(parse_qsl(url.query)))
                else:
                    status, text = 404, "only /ports is served\n"
            except ValueError as error:
                status, text = 400, f"{error}\n"
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.send_header("Content-Length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, format: str, *args: object) -> None:
            """Say nothing: a sweep of queries would flood the container's log."""

    class Server(ThreadingTCPServer):
        allow_reuse_address = daemon_threads = True
        request_queue_size = 128

    return Server(address, Handler)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--journal", type=Path, default=Path("/srv/journal.json"))
    parser.add_argument("--bind", default="0.0.0.0")
    parser.add_argument("--port", type=int, default=8700)
    arguments = parser.parse_args()
    make_server(Journal(arguments.journal), (arguments.bind, arguments.port)).serve_forever()
