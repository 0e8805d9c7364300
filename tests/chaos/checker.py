"""Judges a run by the agents' records, the receivers' count of `accepted` answers, and the kills.

It never opens a store. These are the rules for every message, and `outcomes` adds those for requests.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from tests.chaos import script

RULES = (
    "lost",
    "never sent",
    "accepted twice",
    "out of order",
    "repeated without a kill",
    "repeated without the mark",
    "marked without a kill",
    "overlapping",
)


@dataclass
class Turn:
    id: str
    body: str
    process: str
    redelivery: bool
    start: float
    end: float | None = None
    #: It was neither stopped nor killed.
    is_whole: bool = False
    #: The hash of each file, as the agent read it.
    files: list[str] = field(default_factory=list)
    #: When the chat's turn before it was last known to run.
    chat_free_at: float = -math.inf


def chats(events):
    """The turns of each (receiver, chat), as they started."""
    found, running = defaultdict(list), {}
    for line in sorted(events, key=lambda line: line["at"]):
        if line["event"] == "start":
            turn = Turn(line["id"], line["body"], line["process"], line["redelivery"], line["at"])
            turn.files = line.get("files", [])
            chat = found[line["name"], line["chat"]]
            if chat:
                turn.chat_free_at = chat[-1].end or chat[-1].start
            running[turn.process, turn.id] = turn
            chat.append(turn)
        elif line["event"] in ("end", "stop"):
            turn = running[line["process"], line["id"]]
            turn.end, turn.is_whole = line["at"], line["event"] == "end"
    return found


def check(events, accepted, kills, called_off=()):
    """The messages that break each rule. `kills` maps a process to its peer's name and its time of death.

    `called_off` has the ids that their senders know to be cancelled or expired.
    """
    broken = {rule: [] for rule in RULES}
    sending, taken = (
        {line["body"]: line for line in events if line["event"] == event} for event in ("sending", "taken")
    )
    ended = set(called_off)
    for (name, _), turns in chats(events).items():
        deaths = {process: at for process, (victim, at) in kills.items() if victim == name}
        for rule, turn in (*_order(name, turns, sending, taken), *_repeats(turns, deaths)):
            broken[rule].append(f"{turn.body} ({turn.id})")
        ended |= {turn.id for turn in turns if turn.is_whole}
    broken["lost"] = sorted({*accepted, *(line["id"] for line in taken.values())} - ended)
    broken["accepted twice"] = [id for id, times in accepted.items() if times > 1]
    return broken


def _order(name, turns, sending, taken):
    """A message that was taken before another's send began has its turn first, also across replicas."""
    newest_send, ids = -math.inf, {body: line["id"] for body, line in taken.items()}
    for turn in turns:
        if script.kind(turn.body) == "reply":
            continue  # It is judged with its request.
        sent = sending.get(turn.body)
        if not sent or sent["to"] != name or ids.get(turn.body, turn.id) != turn.id:
            yield "never sent", turn
            continue
        if turn.body in taken and taken[turn.body]["at"] < newest_send:
            yield "out of order", turn
        newest_send = max(newest_send, sent["at"])


def _repeats(turns, deaths):
    seen = set()
    for before, turn in pairwise([Turn("", "", "", False, -math.inf, -math.inf), *turns]):
        died = deaths.get(before.process, math.inf)
        if (died if before.end is None else before.end) > turn.start:
            yield "overlapping", turn
        if turn.body in seen:
            # A kill cuts off a chat's last turn only, perhaps between the agent's end and the commit.
            if before.id != turn.id or died > turn.start:
                yield "repeated without a kill", turn
            if not turn.redelivery:
                yield "repeated without the mark", turn
        elif turn.redelivery and not any(before.start < at < turn.start for at in deaths.values()):
            # With a kill, it fell between the claim and the agent's start.
            yield "marked without a kill", turn
        seen.add(turn.body)
