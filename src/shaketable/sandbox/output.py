"""The sizes of a command and of its output."""

from shaketable.core.sandbox import OUTPUT_LIMIT

LONGEST_ARGUMENT = 100_000  # bytes; a longer command goes by standard input
KEPT_BYTES = OUTPUT_LIMIT // 2 * 4  # at each end of the output; a character takes up to four


def bounded_text(kept: bytes, total: int) -> str:
    text = kept.decode(errors="replace")
    if len(text) <= OUTPUT_LIMIT and total <= len(kept):
        return text
    notice = f"\n[... the middle is left out: the whole output was {total:,} bytes ...]\n"
    half = (OUTPUT_LIMIT - len(notice)) // 2
    return text[:half] + notice + text[-half:]
