"""The session state machine. docs/reference/sessions.md has its diagram.

Each transition returns a new `Session`, which the caller stores with `update_sessions`. These
functions run for every session, so they use msgspec's `replace`, which is faster than `copy`'s.
"""

from collections.abc import Sequence
from hashlib import blake2b

import msgspec
from msgspec.structs import replace

from monitor.domain.boundaries import SessionSpan
from monitor.domain.conditions import ConditionContext, matches_any_condition
from monitor.domain.conversation import Message, Turn
from monitor.domain.project_config import ProjectConfig
from monitor.domain.session import HISTORY_PRIORITY_OFFSET, Session, SessionOrigin, SessionState
from monitor.domain.timestamps import format_utc_minute
from monitor.domain.verdict import InvalidResponseError, JudgeError, ProviderError, Verdict
from monitor.judges.core.retry_policy import DEFAULT_RETRY_POLICY
from monitor.sessions.core import sampling
from monitor.transcripts.activity import record_activity
from monitor.transcripts.assembly import assemble_transcript, collect_tool_names

#: A session fails after this many workers have crashed while holding its lease. Fewer crashes may
#: be unrelated to the session.
MAX_CRASH_COUNT = 10


def reopen_session(session: Session, span: SessionSpan, origin: SessionOrigin) -> Session:
    """Return `session` in state `open` with the times of `span`.

    Clearing `lease` makes the worker discard an in-flight verdict on the old transcript.
    """
    if origin == "held" and session.revision:
        # The rates counted this session, so it must close again even if the backfill is cancelled.
        origin = "backfill"
    return replace(_dequeue_session(session, "open"), origin=origin, **span._asdict())


def mark_session_merged(session: Session) -> Session:
    """Return `session` in state `merged`, after a late turn has joined it to an earlier one."""
    return _dequeue_session(session, "merged")


def close_session(
    session: Session,
    project_name: str,
    turns: Sequence[Turn],
    preceding_turns: Sequence[Turn],
    config: ProjectConfig,
    pacing_factor: float,
) -> tuple[Session, list[Message]]:
    """Return the closed session and its transcript.

    A changed transcript starts a new revision. The new state is `excluded`, `unreadable`,
    `judged` (the transcript is unchanged and has a verdict), `unsampled` or `due`.
    `pacing_factor` scales `config.sample_rate`.
    """
    messages = assemble_transcript(turns, preceding_turns)
    digest, byte_count = compute_transcript_digest(messages)
    if digest != session.digest:
        session = replace(
            session, revision=session.revision + 1, digest=digest, signals=None, judge_version=""
        )
    context = build_condition_context(turns, preceding_turns)

    # A session keeps its first draw and probability. Only `always_judge` can raise the latter.
    draw = session.draw
    if draw is None:
        draw = sampling.compute_sampling_draw(project_name, session.thread_id, session.started_at)
    probability = session.probability or round(config.sample_rate * pacing_factor, 9)
    if config.is_judging_enabled and matches_any_condition(config.always_judge, context):
        probability = 1.0

    state: SessionState
    reason, priority = "", None
    if get_exclusion_reason(config, context):
        state = "excluded"
    elif reason := get_unreadable_reason(turns, messages):
        state = "unreadable"
    elif session.signals is not None:
        state = "judged"
    elif draw >= probability:
        state = "unsampled"
    elif session.origin == "live":
        state, priority = "due", session.closes_at
    else:
        state, priority = "due", _compute_history_priority(draw, probability)

    closed_session = replace(
        session,
        origin="backfill" if session.origin == "held" else session.origin,
        state=state,
        reason=reason,
        priority=priority,
        characters=byte_count,
        draw=draw,
        probability=probability,
        metadata={key: value for turn in turns for key, value in turn.metadata.items()},
        ratings=context.ratings,
    )
    return record_activity(closed_session, context, messages, config), messages


def compute_transcript_digest(messages: Sequence[Message]) -> tuple[str, int]:
    """Return the `digest` of a session with `messages`, and the size of their JSON in bytes."""
    encoded_messages = msgspec.json.encode(messages)
    return blake2b(encoded_messages, digest_size=8).hexdigest(), len(encoded_messages)


def build_condition_context(
    turns: Sequence[Turn], preceding_turns: Sequence[Turn]
) -> ConditionContext:
    ratings = {key: score for turn in turns for key, score in turn.ratings.items()}
    return ConditionContext(turns, collect_tool_names(turns, preceding_turns), ratings)


def get_exclusion_reason(config: ProjectConfig, context: ConditionContext) -> str:
    """Return which rule of `config` excludes a session, or an empty string if none does."""
    for condition in config.exclude:
        if matches_any_condition([condition], context):
            return f"It matches the `exclude` rule `{condition}`."
    if config.only and not matches_any_condition(config.only, context):
        return f"It matches no `only` rule: `{'`, `'.join(config.only)}`."
    return ""


def _compute_history_priority(draw: float, probability: float) -> float:
    """Order history randomly, so that the sessions judged so far are an unbiased sample."""
    return HISTORY_PRIORITY_OFFSET + draw / probability


def requeue_session(session: Session, judge_version: str, sample_rate: float) -> Session:
    """Queue `session` if it is sampled and has no verdict from `judge_version`.

    A judged session stays `judged`, so its old verdict counts until the new one replaces it.
    """
    draw = session.draw
    if session.priority is not None or draw is None:
        return session
    if session.state == "unsampled" and not session.probability:
        # It closed while judging was disabled, so it gets its first probability now.
        session = replace(session, probability=sample_rate)
    is_sampled = draw < session.probability
    is_outdated = session.state == "judged" and session.judge_version != judge_version
    lacks_verdict = session.state in ("failed", "unsampled")
    if not (is_sampled and (is_outdated or lacks_verdict)):
        return session
    return replace(
        _dequeue_session(session, "judged" if is_outdated else "due"),
        priority=_compute_history_priority(draw, session.probability),
    )


def get_unreadable_reason(turns: Sequence[Turn], messages: Sequence[Message]) -> str:
    """Return why a transcript cannot be judged, or an empty string if it can.

    It cannot if at least half of `turns` have a read error, or if `messages` has no content.
    """
    read_errors = [turn.read_error for turn in turns if turn.read_error]
    if read_errors and 2 * len(read_errors) >= len(turns):
        return read_errors[0]
    if not any(message.text or message.tool_calls for message in messages):
        return read_errors[0] if read_errors else "its turns hold no messages"
    return ""


def apply_verdict(session: Session, verdict: Verdict) -> Session:
    """Return `session` in state `judged` with the signals of `verdict`."""
    return replace(
        _dequeue_session(session, "judged"),
        signals=verdict.signals,
        judge_version=verdict.judge_version,
    )


def apply_judge_error(
    session: Session, error: JudgeError, now: float, *, is_session_specific: bool = False
) -> Session:
    """Return `session` with a retry scheduled, or dequeued if `error` allows no further retry.

    A `ProviderError` uses one of the session's attempts only if `is_session_specific`, which
    means that the provider served other calls at the same time.
    """
    policy = DEFAULT_RETRY_POLICY
    reason = f"{error.kind}: {error}"
    delays: tuple[float, ...] = ()
    if isinstance(error, ProviderError):
        delay = policy.compute_session_backoff(session.waits, error.retry_after)
        session = replace(session, waits=session.waits + 1)
        if not is_session_specific:
            return replace(session, lease=None, reason=reason, due_at=now + delay)
        delays = policy.session_error_delays
    elif isinstance(error, InvalidResponseError):
        delays = policy.invalid_response_delays
    if session.attempts < len(delays):
        delay = delays[session.attempts]
        return replace(
            session, lease=None, reason=reason, attempts=session.attempts + 1, due_at=now + delay
        )
    # A session that was queued for a second verdict keeps its first.
    state: SessionState = "judged" if session.state == "judged" else "failed"
    return replace(_dequeue_session(session, state), reason=reason)


def release_session(session: Session) -> Session:
    """Return `session` without its lease and due immediately, for a worker that is stopping."""
    return replace(session, lease=None, due_at=0.0)


def _dequeue_session(session: Session, state: SessionState) -> Session:
    """Return `session` in `state`, with every queue field reset."""
    return replace(
        session,
        state=state,
        reason="",
        priority=None,
        due_at=0.0,
        lease=None,
        attempts=0,
        waits=0,
        crashes=0,
    )


def get_no_verdict_reason(session: Session) -> str:
    """Return why `session` has no current verdict, or an empty string if it has one.

    Exports and the API publish this text as `reason`, so rewording it changes their output.
    """
    if session.state == "judged":
        return ""
    if session.state == "open" and session.origin == "held":
        return "It was read by a backfill that has not finished; run `monitor backfill` again."
    if session.state == "open" and session.origin == "file":
        closes_at = format_utc_minute(session.closes_at)
        return f"Its times are recent or in the future; score it again after {closes_at}."
    explanation = {
        "open": "It is still open. It closes once the source has been read past its idle time.",
        "due": "It is waiting for the judge, or for the daily budget.",
        "unsampled": f"It was not drawn, at a sampling probability of {session.probability:g}.",
        "excluded": "The project's `only` or `exclude` rule leaves it out of the rates.",
        "unreadable": "Its payloads could not be read; map them with input_path and output_path.",
        "failed": "The judge could not score it, and it was set aside.",
        "merged": "A late turn showed it to be part of an earlier session.",
    }[session.state]
    return f"{explanation} ({session.reason})" if session.reason else explanation
