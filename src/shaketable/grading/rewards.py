"""Read what a verifier wrote. Anything doubtful is an error, and never a score."""

import json
import re

from shaketable.core.sandbox import Folder
from shaketable.support.spelling import suggest

MAX_BYTES = 64 * 1024
LARGEST = 1e100  # beyond this, sums and squares would overflow
DEFAULT_NAME = "reward"
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


class BadReward(Exception):
    pass


def read_rewards(logs: Folder) -> dict[str, float]:
    for name, parse in (("reward.json", _from_json), ("reward.txt", _from_text)):
        try:
            content = logs.read(name, MAX_BYTES)
            if content is None:
                continue
            text = content.decode("utf-8-sig", errors="replace").strip()
            if not text:
                raise ValueError("is empty")
            return parse(text)
        except ValueError as error:
            raise BadReward(f"{name} {error}") from None
    raise BadReward("the verifier wrote neither reward.json nor reward.txt in /logs/verifier")


def primary(rewards: dict[str, float], name: str | None) -> float | None:
    """None where several rewards leave the choice to the experiment."""
    if name is None:
        return next(iter(rewards.values())) if len(rewards) == 1 else rewards.get(DEFAULT_NAME)
    if name not in rewards:
        raise BadReward(
            f"no reward is named '{name}', which primary_score asks for. {suggest(name, rewards)}"
        )
    return rewards[name]


def _from_text(text: str) -> dict[str, float]:
    if len(text) > 400 or not _NUMBER.fullmatch(text):
        raise ValueError(f"holds {text!r:.80}, which is not one finite number")
    return {DEFAULT_NAME: _number(float(text))}


def _from_json(text: str) -> dict[str, float]:
    try:
        data = json.loads(text, object_pairs_hook=tuple, parse_int=float)
    except (ValueError, RecursionError):
        raise ValueError(f"holds {text!r:.80}, which is not JSON") from None
    pairs = data if isinstance(data, tuple) else ((DEFAULT_NAME, data),)
    rewards = {name.encode(errors="replace").decode(): _number(value) for name, value in pairs}
    if not rewards or len(rewards) < len(pairs):
        raise ValueError("names a reward twice" if rewards else "names no reward")
    return rewards


def _number(value: object) -> float:
    if not isinstance(value, float) or not abs(value) <= LARGEST:
        shown = "a list or a table" if isinstance(value, list | tuple) else f"{value!r:.80}"
        raise ValueError(f"holds {shown}, which is not one finite number")
    return value
