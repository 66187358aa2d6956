"""The one table that says what a provider's error or finish reason means, and the functions that apply it.

A rule that blames the agent turns missing data into a score, so such rules are narrow. What no rule knows is
missing data, and the run's summary says so. docs/reference/providers.md has the table as users meet it.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

from shaketable.core import untrusted
from shaketable.core.base import Json
from shaketable.core.events import FailureKind
from shaketable.core.model import Model, OutcomeRule, Reply, Stop
from shaketable.providers.base import Dialect, calls_in
from shaketable.providers.failures import ErrorFacts, FailureCause, first_choice
from shaketable.providers.fields import object_in

_NO_STATUS = 0  # for an error inside a 200 whose codes stand for no status


@dataclass(frozen=True)
class Rule:
    """One row of the table. It applies to an error that meets each of the conditions that it sets."""

    cause: FailureCause
    codes: str = ""  # any one of these, which are separated by spaces and written as `_snake_case` gives them
    statuses: Collection[int] = ()
    wording: str = ""  # a regular expression, for the lower-case text that `_words` gives
    rate_limit: bool = False  # the call was turned away, and so is free unless output had begun
    wrong_key: bool = False
    unknown: bool = False  # the cause is only the safe guess

    @property
    def kind(self) -> FailureKind | None:
        """What the record calls such a failure."""
        if self.cause is FailureCause.BAD_TOOL_CALL:
            return "bad_tool_call"
        return "rate_limit" if self.rate_limit else "unknown" if self.unknown else None

    def applies(self, statuses: set[int], codes: set[str], words: str) -> bool:
        return (
            (not self.codes or not codes.isdisjoint(self.codes.split()))
            and (not self.statuses or not statuses.isdisjoint(self.statuses))
            and (not self.wording or bool(re.search(self.wording, words)))
        )


def _near(one: str, other: str) -> str:
    """Make a pattern for two phrases that come close together, in either order."""
    return f"({one}).{{0,100}}({other})|({other}).{{0,100}}({one})"


# Finish reasons of a reply that stands. Those of a refusal or a failure are codes in the rules below.
_CALL_REASONS = ("tool_calls", "tool_call", "tool_use", "function_call")
_END_REASONS = (
    *("stop", "end", "end_turn", "stop_sequence", "eos", "eos_token", "complete", "completed"),
    *_CALL_REASONS,
)
_LENGTH_REASONS = (
    *("length", "max_tokens", "max_output_tokens", "incomplete"),
    *("model_length", "model_context_window_exceeded"),
)
_REFUSAL_CODES = """
    refusal content_filter content_filtered content_policy_violation image_content_policy_violation
    bio_policy cyber_policy misalignment_policy_violation moderation_blocked responsible_ai_policy_violation
    safety image_safety prohibited_content image_prohibited_content blocklist spii recitation model_armor
    guardrail_intervened data_inspection_failed sensitive error_toxic
"""

# The status that an error would have had, if it hadn't come after a 200.
_STATUS_OF_CODE = {
    code: status
    for status, codes in {
        400: "invalid_request invalid_request_error invalid_prompt invalid_argument bad_request_error"
        " validation validation_exception string_too_long unprocessable",
        401: "authentication authentication_error unauthenticated",
        403: "permission_denied permission_error access_denied_exception",
        404: "not_found not_found_error resource_not_found_exception",
        413: "request_too_large payload_too_large",
        500: "server server_error api_error internal internal_error internal_server_error"
        " internal_server_exception model_stream_error_exception unmapped",
        502: "provider_unavailable",
        504: "timeout timeout_error deadline_exceeded model_timeout_exception",
    }.items()
    for code in codes.split()
}

# These statuses don't say why a request was rejected, so its wording may.
_REJECTED = (_NO_STATUS, 400, 422)
# Local servers and relays also report a rejection as their own failure.
_REJECTED_OR_FAILED = (*_REJECTED, 424, 500, 502)

_INPUT = (
    r"context (length|size|window|limit)|\b(inputs?|prompt|messages?|sequence) (token|length)"
    r"|model('s)? (token limit|len\b|length)|max seq len|tokens in (the|your) (prompt|input|messages)"
)
_TOO_MUCH = (
    r"exceed|too (long|large|big|many)|maximum|(greater|longer|larger|more) than|overflow|is full|reached"
    r"|must be (<|less|at most)|only supports|(over|above|beyond) the|range of|n[o']t fit"
)
_CONTEXT_FULL = (
    _near(_INPUT, _TOO_MUCH)
    + r"|\b(inputs?|prompt|conversation|messages|context)( is| was| are| has| contains)?"
    r" (too (long|large|big|many tokens)|exceeds.{0,40}(length|tokens)|must have less than \d+ tokens)"
    r"|reduce the length of (the|your) (messages|prompt|input)"
)
_BAD_TOOL_CALL = (
    r"(error parsing|(failed|unable|could ?n[o']t) (to )?(parse|generate|decode)) (an? |the )?"
    r"(model's )?(tool|function) call|(tool|function) call (parsing|validation) (failed|error)"
    r"|failed to call a function|malformed (function call|tool use)"
    r"|model (produced|generated|emitted) (an? )?(invalid|malformed) (sequence|tool|function)"
)
_RATE_LIMIT = (
    r"throttl|rate ?limit|too many (concurrent )?requests|(tokens|requests) per (sec|min|hour|day)"
    r"|\b[tr]p[md]\b|too many tokens.{0,40}(wait|later|for now|this minute)"
)
_NO_CREDIT = (
    r"credit balance is too low|reached your (specified )?(workspace )?api usage limits"
    r"|insufficient (credits?|balance|funds)|budget (of \S+ |limit |has been )exceeded|key limit exceeded"
)
_FILTERED = (
    r"content (filter|(management )?policy|exists risk)|(prohibited|inappropriate) content|prompt injection|"
    + _near(r"moderation|safety (system|filter|polic)|usage polic", r"flagged|blocked|rejected|violat")
    + r"|(content|prompt|input) was flagged|request blocked.{0,40}(guardrail|pattern|sensitive|pii\b)"
)

# The first rule that applies decides. Codes come first, since vendors use statuses differently.
_BY_CODE = (
    Rule(FailureCause.TRANSIENT, "retryable"),
    # OpenRouter's 402 for too many calls at once, with credit left.
    Rule(FailureCause.TRANSIENT, "openrouter_in_flight_budget in_flight_budget_exhausted", rate_limit=True),
    Rule(
        FailureCause.OUT_OF_CREDIT,
        """
        billing_error billing_hard_limit_reached billing_not_active credit_balance_exhausted payment_required
        insufficient_quota insufficient_balance exceeded_current_quota_error arrearage budget_exceeded
        enforced_spend_limit_reached organization_spend_limit_exceeded organization_usage_limit_exceeded
        project_spend_limit_exceeded token_limit_exceeded
        openrouter_credits openrouter_guardrail_budget openrouter_key_limit openrouter_workspace_budget
        """,
    ),
    Rule(
        FailureCause.TRANSIENT,
        """
        rate_limit_exceeded rate_limit_error rate_limit_reached_error rate_limited too_many_requests
        too_many_requests_error throttling throttling_exception resource_exhausted slow_down
        """,
        rate_limit=True,
    ),
    Rule(
        FailureCause.CONTEXT_FULL,
        "context_length_exceeded context_window_exceeded exceed_context_size_error"
        " model_max_prompt_tokens_exceeded",
    ),
    Rule(FailureCause.CONTEXT_FULL, "max_tokens_exceeded", (200,)),  # as a 400, it may be about our limit
    Rule(FailureCause.REFUSED, f"{_REFUSAL_CODES} flagged_input"),
    Rule(
        FailureCause.BAD_TOOL_CALL,
        "tool_use_failed output_parse_failed malformed_function_call malformed_tool_use unexpected_tool_call",
    ),
    Rule(FailureCause.MISCONFIGURED, "invalid_api_key", wrong_key=True),
    Rule(
        FailureCause.MISCONFIGURED,
        "model_not_found model_decommissioned model_not_supported invalid_model unknown_model"
        " deployment_not_found",
        (*_REJECTED, 403, 404),
    ),
    Rule(FailureCause.MISCONFIGURED, "not_retryable"),
    Rule(
        FailureCause.TRANSIENT,
        """
        overloaded overloaded_error provider_overloaded engine_overloaded_error server_is_overloaded
        unavailable service_unavailable service_unavailable_error service_unavailable_exception
        model_not_ready_exception capacity_exceeded insufficient_system_resource network_error abort
        """,
    ),
    Rule(FailureCause.BAD_REQUEST, "unsupported_parameter unsupported_value image_not_found"),
)
# Wording only chooses among the causes that the status leaves open.
_BY_WORDING = (
    Rule(FailureCause.BAD_TOOL_CALL, statuses=_REJECTED_OR_FAILED, wording=_BAD_TOOL_CALL),
    Rule(FailureCause.OUT_OF_CREDIT, statuses=(*_REJECTED, 401, 403, 429), wording=_NO_CREDIT),
    Rule(
        FailureCause.MISCONFIGURED,
        statuses=(*_REJECTED, 403),
        wording=r"(incorrect|invalid) (x )?api key|api key (is )?(not valid|invalid|expired)"
        r"|\b(account|organization|key|access) (has been|is|was) (suspended|disabled|deactivated|terminated)",
        wrong_key=True,
    ),
    Rule(
        FailureCause.TRANSIENT,
        statuses=(*_REJECTED_OR_FAILED, 403, 413, 503),
        wording=_RATE_LIMIT,
        rate_limit=True,
    ),
    # An account's allowance of tokens is worded much like a model's.
    Rule(
        FailureCause.TRANSIENT,
        statuses=(*_REJECTED_OR_FAILED, 413),
        wording=_near(
            r"quota|hourly|daily|weekly|monthly|per (minute|hour|day)", r"exceed|reached|exhausted"
        ),
        rate_limit=True,
    ),
    Rule(FailureCause.CONTEXT_FULL, statuses=_REJECTED_OR_FAILED, wording=_CONTEXT_FULL),
    Rule(
        FailureCause.TRANSIENT,
        statuses=_REJECTED,
        wording=r"overloaded|is (down|busy)|(temporarily|service|currently) unavailable|timed out"
        r"|try again (later|in \d)",
    ),
    Rule(FailureCause.CONTEXT_FULL, statuses=(400, 422), wording=r"too many (input )?tokens"),
    Rule(FailureCause.REFUSED, statuses=(*_REJECTED, 403, 451), wording=_FILTERED),
    Rule(FailureCause.REFUSED, "invalid_prompt", _REJECTED),  # late, since a full context can have it too
    Rule(
        FailureCause.MISCONFIGURED,
        statuses=_REJECTED,
        wording=r"not a valid model|(invalid|unknown) model(:| id| name)"
        r"|\bmodel +(\S+ +)?(does not exist|(was )?not found)",
    ),
)
_BY_STATUS = (
    Rule(FailureCause.MISCONFIGURED, statuses=(401, 403), wrong_key=True),
    Rule(FailureCause.OUT_OF_CREDIT, statuses=(402,)),
    Rule(FailureCause.MISCONFIGURED, statuses=(404, 405, *range(300, 400))),
    Rule(FailureCause.CONTEXT_FULL, statuses=(413,)),
    Rule(FailureCause.TRANSIENT, statuses=(429,), rate_limit=True),
    Rule(FailureCause.TRANSIENT, statuses=(408, 409, 424, 425, 498, 499, *range(500, 600))),
    Rule(FailureCause.TRANSIENT, statuses=(_NO_STATUS,), unknown=True),
    Rule(FailureCause.BAD_REQUEST, unknown=True),
)

_CAUSE_OF_OUTCOME = {
    "limit": FailureCause.CONTEXT_FULL,
    "refusal": FailureCause.REFUSED,
    "invalid_output": FailureCause.BAD_TOOL_CALL,
    "infrastructure_error": FailureCause.TRANSIENT,
    "budget_exhausted": FailureCause.OUT_OF_CREDIT,
}
_STOP_OF_OUTCOME: dict[str, Stop] = {"completed": "end", "limit": "length", "refusal": "refusal"}
_RUN_WIDE = (FailureCause.MISCONFIGURED, FailureCause.OUT_OF_CREDIT)


def classify(model: Model, status: int, error: Json) -> Rule:
    """Return the rule that says what an error means. The model's own `outcomes` come before the table."""
    chain = ErrorFacts.of(error).chain()
    rule = _rule_for(status, chain)
    codes = [code for facts in chain for code in facts.codes]
    texts = [*(facts.message for facts in chain), *codes]
    rules = [own for own in model.outcomes if own.outcome in _CAUSE_OF_OUTCOME]
    if outcome := _own_outcome(rules, [str(status), *codes], texts):
        return Rule(_CAUSE_OF_OUTCOME[outcome], rate_limit=rule.rate_limit)
    return rule


def stop_of(reason: object) -> Stop:
    """Say how a reply with this finish reason stopped. `judge_reply` finds the replies that failed."""
    codes = _split_codes(reason)
    if not codes.isdisjoint(_REFUSAL_CODES.split()):
        return "refusal"
    return "end" if codes.isdisjoint(_LENGTH_REASONS) else "length"


def finish_reason(body: Json) -> str:
    """Return the finish reason in a response's body, in any of the APIs, or "" if it gives none."""
    reason = first_choice(body).get("finish_reason") or body.get("stop_reason")
    status = body.get("status") if "output" in body else None
    return str(reason or object_in(body, "incomplete_details").get("reason") or status or "")


def judge_reply(model: Model, dialect: Dialect, body: Json, limit: int | None) -> Reply | Json:
    """Return the reply in a body, or an error if it only looks like one and must not be graded.

    `limit` is the request's output limit. It raises ValueError if the body holds no reply at all.
    """
    reason, native = finish_reason(body), first_choice(body).get("native_finish_reason")
    codes = _split_codes(reason)
    try:
        reply = dialect.parse(body)
    except ValueError:
        if _failure_rule(codes):  # a server may send no message beside such a reason
            return _finish_error(reason, "")
        raise
    text, has_call = dialect.text(reply.items).strip(), _has_whole_call(dialect, reply)
    # A pattern that was meant for errors mustn't catch an ordinary reply.
    unusual = [reason] if codes.isdisjoint((*_END_REASONS, *_LENGTH_REASONS)) else []
    if reason and model.outcomes and (outcome := _own_outcome(model.outcomes, [reason, *codes], unusual)):
        stop = _STOP_OF_OUTCOME.get(outcome)
        return replace(reply, stop=stop) if stop else _finish_error(reason, text)
    if reply.stop != "end":
        return _false_cut(model, reply, limit) or reply
    # OpenRouter gives the provider's own reason beside its usual one, which may be "stop" for a failure.
    if not has_call and _failure_rule(_split_codes(native)):
        return _finish_error(str(native), text)
    if "error" in codes or _failure_rule(codes):
        return _finish_error(reason, text)
    if has_call:
        return reply
    if reason and codes.isdisjoint(_END_REASONS):
        return _finish_error(reason, text)
    has_broken_call, promises_call = bool(calls_in(dialect, reply.items)), not codes.isdisjoint(_CALL_REASONS)
    used_it_all = limit and reply.usage and reply.usage.output_tokens >= limit
    if used_it_all and (promises_call or has_broken_call or not text):
        return replace(reply, stop="length")  # some servers don't say that they cut a reply
    if promises_call and not has_broken_call:
        return {"message": "the reply holds no tool call, though it says that it does", "code": reason}
    if not (reason or text or has_broken_call):
        return {"message": "the reply is empty, and has no finish reason", "type": "server_error"}
    return reply


def _rule_for(status: int, chain: Sequence[ErrorFacts]) -> Rule:
    """Find the first rule for an error. If only its status would decide, an error that it relays may."""
    statuses = {status, _effective_status(status, chain[0])}
    for facts in chain:
        codes = {part for code in facts.codes for part in _split_codes(code)}
        words = _words(facts)
        rule = next((r for r in (*_BY_CODE, *_BY_WORDING) if r.applies(statuses, codes, words)), None)
        # A relay's trouble with its own key or credit is not the user's, and mustn't stop the run.
        if rule and (facts is chain[0] or rule.cause not in _RUN_WIDE):
            return rule
        if "429" in codes:
            statuses = {429}
        if statuses & {401, 402, 429}:
            break
    return next(rule for rule in _BY_STATUS if rule.applies(statuses, set(), ""))


def _effective_status(status: int, facts: ErrorFacts) -> int:
    """Return the status, or for an error inside a 200, the status that its codes stand for."""
    if status != 200:
        return status
    for code in map(_snake_case, facts.codes):
        if code in _STATUS_OF_CODE or re.fullmatch(r"[45][0-9][0-9]", code):
            return _STATUS_OF_CODE.get(code) or int(code)
    return _NO_STATUS


def _own_outcome(rules: Iterable[OutcomeRule], codes: Sequence[str], texts: Sequence[str]) -> str | None:
    """Return the outcome of the first of a model's own rules that names one of the codes or fits a text."""
    known = set(map(_snake_case, codes))
    for rule in rules:
        has_code = rule.code is None or _snake_case(str(rule.code)) in known
        if has_code and (rule.pattern is None or any(re.search(rule.pattern, t, re.I) for t in texts)):
            return rule.outcome
    return None


def _snake_case(name: str) -> str:
    """Spell "ThrottlingException", "THROTTLING_EXCEPTION" and "throttling-exception" alike."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|-", "_", name).lower()


def _words(facts: ErrorFacts) -> str:
    """Return an error's codes and message as plain lower-case words, each on a line of its own.

    Links are left out. So are quoted names, which the model may have made up, bar those of a request's input.
    """
    message = re.sub(r"""['"`](inputs?|prompt|messages)['"`]""", r"\1", facts.message)
    message = re.sub(r"""https?://\S+|(?<!\w)(['"`])\S+\1""", " ", message)
    return _snake_case("\n".join([*facts.codes, " ".join(message.split())])).replace("_", " ")


def _split_codes(reason: object) -> frozenset[str]:
    """Split a reason into codes. Gemini gives two at once, as in "content_filter: RECITATION"."""
    return _codes_in(f"{reason or ''!s:.200}")


@lru_cache(maxsize=64)  # nearly every reply has one of a few finish reasons
def _codes_in(reason: str) -> frozenset[str]:
    return frozenset(_snake_case(part.strip()) for part in reason.split(":"))


@lru_cache(maxsize=64)
def _failure_rule(codes: frozenset[str]) -> Rule | None:
    return next((rule for rule in _BY_CODE if rule.applies({200, _NO_STATUS}, set(codes), "")), None)


def _finish_error(reason: str, text: str) -> Json:
    """Make the error for a reply that ended badly. Its `text` is there to be shown, and decides nothing."""
    error = {"message": "the reply has this finish reason", "code": reason[:200]}
    return error | ({"type": "server_error"} if reason == "error" else {}) | {"text": text[:200]}


def _has_whole_call(dialect: Dialect, reply: Reply) -> bool:
    """Say whether a reply holds a tool call that wasn't cut short, or work of the provider's own tools."""
    for call in calls_in(dialect, reply.items):
        with suppress(ValueError):
            if untrusted.loads(call.arguments):
                return True
    blocks = [b for item in reply.items if isinstance(item.get("content"), list) for b in item["content"]]
    kinds = {str(part.get("type")) for part in (*reply.items, *blocks)} - {"function_call"}
    has_old_style_call = any(item.get("function_call") for item in reply.items)
    return has_old_style_call or any(kind.endswith(("_call", "_tool_use", "compaction")) for kind in kinds)


def _false_cut(model: Model, reply: Reply, limit: int | None) -> Json | None:
    """Detect an error that OpenRouter's Responses API reports as a cut reply, far short of the limit."""
    if (model.provider, model.api, reply.stop) != ("openrouter", "openai-responses", "length") or not limit:
        return None
    if reply.usage and reply.usage.output_tokens >= limit / 2:
        return None
    why = "a reply was cut far below its output limit, as for a cap on credit or a full context"
    return {"code": "invalid_request", "message": why}
