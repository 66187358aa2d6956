"""The syntax of a Dockerfile: instructions, here-documents, quoting and variables."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from shaketable.core.errors import ShaketableError
from shaketable.support.userfile import read_text

MAX_INSTRUCTIONS = 1000
MAX_FILLED_IN = 100_000  # characters that variables may add to one instruction
# Escapes, arithmetic and quotes are matched only so that a << within them is passed over.
_QUOTED_OR_HEREDOC = re.compile(
    r"""(?<!\S)\d*+<<(-?)[ \t]*+(["']?)([A-Za-z_][\w.-]*+)\2"""
    r"""|\\.|\(\([^()]*+\)\)|"(?:\\.|[^"\\])*+"|'[^']*+'"""
)
_PIECE = re.compile(
    r"""\\(?P<escaped>.)|\$\{(?P<braced>(?:[^{}]|\{[^{}]*+\})*+)\}|\$(?P<name>[A-Za-z_]\w*)|(?P<plain>.)""",
    re.DOTALL,
)


class NeedsDocker(ShaketableError):
    """A Dockerfile may well be sound, and is beyond the subset that builds without Docker."""


@dataclass(frozen=True)
class Instruction:
    where: str
    name: str
    text: str
    heredoc: str = ""  # the lines that follow, with their closing words

    def refuse(self, problem: str) -> ShaketableError:
        return ShaketableError(f"{self.where}: {problem}")

    def beyond(self, feature: str) -> NeedsDocker:
        return NeedsDocker(f"{self.where}: {feature}")

    def words(
        self, variables: Mapping[str, str], text: str | None = None, *, split: bool = True
    ) -> list[str]:
        """Remove quotes and fill in variables, as Docker does for everything but RUN."""
        words: list[list[str]] = [[]]
        quote = ""
        text = self.text if text is None else text
        position = filled_in = 0
        while position < len(text):
            piece = _PIECE.match(text, position)
            assert piece
            character = text[position]
            position = position + 1 if quote == "'" else piece.end()
            if character == quote or (not quote and character in "'\""):
                quote = "" if quote else character
                words[-1].append("")
            elif quote == "'":
                words[-1].append(character)
            elif piece["escaped"]:
                words[-1].append(piece[0] if quote and piece["escaped"] not in '"$\\' else piece["escaped"])
            elif piece["plain"] is None:
                words[-1].append(self._variable(piece["name"] or piece["braced"], variables))
                filled_in += len(words[-1][-1])
                if filled_in > MAX_FILLED_IN:
                    raise self.refuse(f"variables add more than the limit of {MAX_FILLED_IN:,} characters.")
            elif text.startswith("${", piece.start()):
                raise self.refuse("a ${ is never closed, or is nested more than two deep.")
            elif split and not quote and character.isspace():
                words.append([])
            else:
                words[-1].append(character)
        if quote:
            raise self.refuse(f"a {quote} quote is never closed.")
        return ["".join(word) for word in words if word or not split]

    def _variable(self, reference: str, variables: Mapping[str, str]) -> str:
        found = re.fullmatch(r"(\w+)(?:(:?)([-+])(.*))?", reference or "", re.DOTALL)
        if not found:
            raise self.beyond(f"the substitution ${{{reference:.80}}}")
        name, colon, operator, other = found.groups()
        is_set = bool(variables.get(name)) if colon else name in variables
        if (operator == "-" and not is_set) or (operator == "+" and is_set):
            return self.words(variables, other, split=False)[0]
        return "" if operator == "+" else variables.get(name, "")


def read_instructions(dockerfile: Path) -> Iterator[Instruction]:
    lines = enumerate(read_text(dockerfile).split("\n"), start=1)
    count = 0
    for number, line in lines:
        where = f"{dockerfile}, line {number}"
        if re.match(r"(?i)#\s*escape\s*=\s*`", line):
            raise NeedsDocker(f"{where}: the escape directive")
        if _is_blank(line):
            continue
        count += 1
        if count > MAX_INSTRUCTIONS:
            raise ShaketableError(f"{where}: more instructions than the limit of {MAX_INSTRUCTIONS:,}.")
        parts = [line]
        while parts[-1].rstrip().endswith("\\"):
            parts[-1] = parts[-1].rstrip()[:-1]
            parts.append(next((more for _, more in lines if not _is_blank(more)), ""))
        name, text, *_ = *"".join(parts).strip().split(maxsplit=1), "", ""
        heredoc = []
        for found in _QUOTED_OR_HEREDOC.finditer(text) if name.upper() in ("RUN", "COPY", "ADD") else ():
            while found[3]:
                _, more = next(lines, (0, None))
                if more is None:
                    raise ShaketableError(f"{where}: the here-document {found[3]} is never closed.")
                heredoc.append(more.lstrip("\t") if found[1] else more)
                if heredoc[-1] == found[3]:
                    break
        yield Instruction(where, name.upper(), text, "\n".join(heredoc))


def _is_blank(line: str) -> bool:
    return not line.strip() or line.lstrip().startswith("#")
