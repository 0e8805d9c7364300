"""Judges how each request ended, by what its sender was told and what the recipient's agent did.

The sender's side is its `log --json` at the end, the results of its cancels, and every end that was
reported to it. So an outcome that a later one has overwritten still counts.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from tests.chaos import script

RULES = (
    "no outcome",
    "several outcomes",
    "untrue outcome",
    "untrue result of a cancel",
    "started after its deadline",
    "damaged file",
)
ENDS = ("answered", "finished", "cancelled", "expired")
#: The longest that a busy machine may take from deciding on a turn to the agent's first line.
SLOWEST_START = 5.0
#: A store reads the clock once for a whole batch of writes.
CLOCK_GRAIN = 0.1


@dataclass
class Request:
    id: str
    body: str
    #: On the monotonic clock, like all times here.
    sent_at: float = math.inf
    arrived_at: float = -math.inf
    #: By the sender's log. None if that shows no end.
    outcome: str | None = None
    #: The texts of the answers in the sender's log.
    answers: list[str] = field(default_factory=list)
    reported: set[str] = field(default_factory=set)
    was_cancelled: bool = False
    #: What the cancel returned, and when. A kill can cut the call off.
    result: str | None = None
    result_at: float = math.inf
    turns: list = field(default_factory=list)


def outcome_in(line):
    if line["progress"] in ENDS:
        return line["progress"]
    if line["status"] == "failed":
        return "failed"
    return None


def is_request(line):
    return (line["direction"], line["kind"], line["reply"]) == ("out", "message", "yes")


def gather(log, events, turns, traffic, clock_offset):
    """`log` has the lines of all peers, and `clock_offset` is the wall clock less the monotonic one."""
    requests = {}
    for line in events:
        if line["event"] == "taken" and script.kind(line["body"]) != "tell":
            requests[line["id"]] = Request(line["id"], line["body"])
    # A send that a kill cut off is in the log alone.
    for line in filter(is_request, log):
        sent_at = line["created_at"] - clock_offset
        requests[line["id"]] = Request(line["id"], line["body"], sent_at, outcome=outcome_in(line))
    for line in log:
        if (line["direction"], line["kind"]) == ("in", "message") and line["ref"] in requests:
            requests[line["ref"]].answers.append(line["body"])
    for line in events:
        if line["event"] == "cancelling":
            requests[line["id"]].was_cancelled = True
        elif line["event"] == "cancelled":
            requests[line["id"]].result, requests[line["id"]].result_at = line["result"], line["at"]
    for turn in turns:
        if turn.id in requests:
            requests[turn.id].turns.append(turn)
    for request in requests.values():
        request.reported = traffic.reported[request.id] & set(ENDS)
        request.arrived_at = traffic.arrived.get(request.id, -math.inf)
    return list(requests.values())


def check(requests, kills):
    """The requests that break each rule."""
    broken = defaultdict(list)
    for request in requests:
        for rule in _broken_by(request, kills):
            broken[rule].append(f"{request.body} ({request.id})")
    return {rule: broken[rule] for rule in RULES}


def _broken_by(request, kills):
    told = request.reported | {request.outcome}
    if request.answers:
        told.add("answered")
    if request.outcome is None:
        yield "no outcome"
    elif len(told) > 1 or len(request.answers) > 1:
        yield "several outcomes"
    elif not _outcome_is_true(request, kills):
        yield "untrue outcome"
    if not _result_is_true(request):
        yield "untrue result of a cancel"
    if script.kind(request.body) == "expire" and any(_is_late(request, turn) for turn in request.turns):
        yield "started after its deadline"
    files = []
    if script.kind(request.body) == "file":
        files = [script.digest(script.file(request.body))]
    if any(turn.files != files for turn in request.turns):
        yield "damaged file"


def _outcome_is_true(request, kills):
    ran_to_its_end = bool(request.turns) and request.turns[-1].is_whole
    match request.outcome:
        case "answered":
            return ran_to_its_end and request.answers == [script.answer(request.body)]
        case "finished":
            return ran_to_its_end and script.answer(request.body) is None
        case "cancelled":
            # The agent may have just finished. Its answer is then dropped.
            return request.was_cancelled
        case "expired":
            was_cut_off = all(turn.process in kills for turn in request.turns)
            return script.kind(request.body) == "expire" and was_cut_off
    return False  # No fault of this run is a reason to fail.


def _result_is_true(request):
    match request.result:
        case "withdrawn":
            return request.outcome == "cancelled" and not request.turns
        case "stopped":
            went_on = any(
                max(turn.start, turn.end or -math.inf) > request.result_at for turn in request.turns
            )
            return request.outcome == "cancelled" and not went_on
        case "stopping":
            return request.outcome == "cancelled"
        case "finished":
            return request.outcome == "answered"
    return request.result in (None, "unconfirmed")


def _is_late(request, turn):
    """The agent sees a turn a little after it was decided on, so this goes by what came before that."""
    decided_after = max(request.arrived_at, turn.chat_free_at, turn.start - SLOWEST_START)
    return decided_after > request.sent_at + script.seconds_to_live(request.body) + CLOCK_GRAIN
