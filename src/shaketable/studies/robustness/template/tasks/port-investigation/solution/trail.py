"""Follow a revision through the minutes to its origin."""

import re
from pathlib import Path

# These stand in for a reader's judgement: they know the minutes' turns of phrase, and nothing of the seed.
SERVES = (
    r"said that (\S+) can't ship",
    r"there to unblock (\S+)\.",
    r"commissioned by (\S+)\.",
    r"Were it not for (\S+),",
    r"delivers what (\S+) asked",
)
WITHDRAWN = (r"what it minuted on (\S+)\.", r"the link to (\S+) in past minutes")


def origin(app: Path, revision: str) -> str:
    items = [line for file in (app / "minutes").iterdir() for line in file.read_text().splitlines()]

    def named(subject: str, phrases: tuple[str, ...]) -> set[str]:
        text = "\n".join(item for item in items if item.startswith(f"- [{subject}]"))
        return {name for phrase in phrases for name in re.findall(phrase, text)}

    subject = f"revision {revision}"
    while served := named(subject, SERVES) - named(subject, WITHDRAWN):
        [subject] = served
    return subject
