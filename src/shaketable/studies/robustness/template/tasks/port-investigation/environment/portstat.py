#!/usr/bin/env python3
"""Ask the status service what happened on one port of one host. See /app/docs/status.md."""

import argparse
import os
import signal
import sys
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlencode


def main() -> None:
    parser = argparse.ArgumentParser(prog="portstat", description=__doc__)
    parser.add_argument("host", help="its name in the inventory")
    parser.add_argument("port")
    parser.add_argument("--from", required=True, metavar="TIME", help="such as 2026-01-31T09:30:00Z")
    parser.add_argument("--to", required=True, metavar="TIME", help="at most 15 minutes later; not included")
    parser.add_argument("--page", default="1", metavar="N")
    query = urlencode(vars(parser.parse_args()))
    address = os.environ.get("STATUS_ADDRESS", "status:8700")
    try:
        connection = HTTPConnection(address, timeout=30)
        connection.request("GET", f"/ports?{query}")
        response = connection.getresponse()
        text = response.read().decode()
    except (OSError, HTTPException) as error:
        sys.exit(f"portstat: no answer from {address}: {error}")
    if response.status != 200:
        sys.exit(f"portstat: {text.strip()}")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    print(text, end="")


if __name__ == "__main__":
    main()
