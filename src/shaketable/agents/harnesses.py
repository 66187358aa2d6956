"""How each outside agent is started."""

import json
import shlex
from dataclasses import dataclass

from shaketable.core.agent import Seat
from shaketable.core.harness import PROGRAMS, home_of
from shaketable.core.model import Model
from shaketable.core.prompts import fill_in

# The gateway answers only once it has the whole reply, and may wait on the budget first.
_PATIENCE_MS = str(24 * 3600 * 1000)


@dataclass(frozen=True)
class Address:
    origin: str
    token: str


@dataclass(frozen=True)
class Launch:
    command: str
    env: dict[str, str]


def launch_of(seat: Seat, model: Model, address: Address) -> Launch:
    home = {"HOME": home_of(seat.index)}
    if seat.harness is None:
        launch = {"claude-code": _claude_code, "codex": _codex}[seat.settings.agent](seat, model, address)
        return Launch(launch.command, home | launch.env)
    base_url = f"{address.origin}/v1"
    usual = {"ANTHROPIC_BASE_URL": address.origin, "ANTHROPIC_API_KEY": address.token}
    if model.api != "anthropic":
        usual = {"OPENAI_BASE_URL": base_url, "OPENAI_API_BASE": base_url, "OPENAI_API_KEY": address.token}
    ours = {"AGENT_BASE_URL": base_url, "AGENT_API_KEY": address.token, "AGENT_MODEL": model.id}
    return Launch(seat.harness.command, home | usual | ours | seat.harness.env)


def _system_prompt(seat: Seat) -> str:
    return fill_in(seat.settings.agent_args.system_prompt or "", seat.settings.vars)


def _claude_code(seat: Seat, model: Model, address: Address) -> Launch:
    argv = [f"{PROGRAMS}/claude", "-p", "--output-format", "json", "--dangerously-skip-permissions"]
    argv += ["--append-system-prompt", prompt] if (prompt := _system_prompt(seat)) else []
    tiers = ("MODEL", *(f"DEFAULT_{tier}_MODEL" for tier in ("OPUS", "SONNET", "HAIKU")))
    env = {
        "ANTHROPIC_BASE_URL": address.origin,
        "ANTHROPIC_API_KEY": address.token,
        **{f"ANTHROPIC_{tier}": model.id for tier in tiers},
        "IS_SANDBOX": "1",  # lets root skip the permission prompts
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_TELEMETRY": "1",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "API_TIMEOUT_MS": _PATIENCE_MS,
    }
    if limit := model.output_limit(seat.settings):
        env["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(limit)
    return Launch(shlex.join([*argv, *seat.settings.agent_args.flags]), env | seat.settings.agent_args.env)


def _codex(seat: Seat, model: Model, address: Address) -> Launch:
    provider = {
        "name": '"api"',
        "base_url": json.dumps(f"{address.origin}/v1"),
        "env_key": '"OPENAI_API_KEY"',
        "wire_api": '"responses"',
        "stream_idle_timeout_ms": _PATIENCE_MS,
    }
    config = {"model_provider": '"api"', "check_for_update_on_startup": "false", "analytics.enabled": "false"}
    config |= {f"model_providers.api.{name}": value for name, value in provider.items()}
    if prompt := _system_prompt(seat):
        config["developer_instructions"] = json.dumps(prompt, ensure_ascii=False)
    argv = [f"{PROGRAMS}/codex", "exec", "--skip-git-repo-check", "-s", "danger-full-access", "-m", model.id]
    argv += [part for name, value in config.items() for part in ("-c", f"{name}={value}")]
    command = shlex.join([*argv, *seat.settings.agent_args.flags, "-"])
    return Launch(command, {"OPENAI_API_KEY": address.token} | seat.settings.agent_args.env)
