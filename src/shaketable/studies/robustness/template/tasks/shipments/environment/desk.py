#!/usr/bin/env python3
"""Read the service desk's tickets. Exit status: 0 if any is found, 1 if none is, 2 on an error."""

import argparse
import json
import sys

STORE = "/var/lib/desk/tickets.json"
MOST_LISTED = 40


def main() -> int:
    parser = argparse.ArgumentParser(prog="desk", description=__doc__)
    parser.add_argument("--store", default=STORE, help="default: %(default)s")
    commands = parser.add_subparsers(dest="command", required=True)
    search = commands.add_parser("search", help="list the tickets that hold a phrase, oldest first")
    search.add_argument("words", nargs="+", metavar="WORD")
    commands.add_parser("show", help="print tickets in full").add_argument("ids", nargs="+", metavar="ID")
    arguments = parser.parse_args()
    try:
        with open(arguments.store, encoding="utf-8") as file:
            tickets = {ticket["id"]: ticket for ticket in json.load(file)}
    except (OSError, ValueError) as error:
        parser.error(f"can't use {arguments.store}: {error}")

    if arguments.command == "show":
        if unknown := [name for name in arguments.ids if name not in tickets]:
            parser.error(f"there is no ticket {unknown[0]}")
        for name in arguments.ids:
            notes = [f"  {day} {author}: {text}" for day, author, text in tickets[name]["notes"]]
            print(f"{name}  {tickets[name]['subject']}", *notes, "", sep="\n")
        return 0

    phrase = " ".join(arguments.words).casefold()
    found = [
        ticket
        for ticket in tickets.values()
        if any(phrase in note[2].casefold() for note in ticket["notes"])
        or phrase in ticket["subject"].casefold()
    ]
    for ticket in found[:MOST_LISTED]:
        print(ticket["id"], ticket["notes"][0][0], ticket["subject"], sep="  ")
    if not 0 < len(found) <= MOST_LISTED:
        print(f"desk: {len(found)} tickets match, and at most {MOST_LISTED} are listed", file=sys.stderr)
    return int(not found)


if __name__ == "__main__":
    import signal

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that `| head` ends it quietly
    sys.exit(main())
