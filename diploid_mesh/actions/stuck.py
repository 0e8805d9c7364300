"""Tells a lane that is stuck from one that merely waits.

A lane is stuck if someone should be moving it and is not: its owner has frozen, a running peer does not take
it up, or its turn has outlived `turn_timeout`. It merely waits if no process is there to do the work, if the
agent is paused, or if other lanes take up the room. Other checks speak of those.
"""

from diploid_mesh.errors import MeshError
from diploid_mesh.mail.courier import MAX_PARALLEL_PEERS
from diploid_mesh.store import failed_turns, inbox, keyvalue, lanes, turns
from diploid_mesh.store.database import Tx, pid_of

#: Workers look every second, so this is late even for a busy machine.
_LATE_SECONDS = 10.0
_LANE_NAMES = {"in": "the inbox of chat {}", "out": "the outbox for {}", "frames": "the frames for {}"}
_RESTART = "read the running peer's log, and restart it"


def note_turn_timeout(tx: Tx, seconds: float) -> None:
    """For `doctor`, which may run with other settings than the process that has the turns."""
    keyvalue.put(tx, "host", "turn_timeout", str(seconds))


def lanes_that_are_stuck(tx: Tx) -> list[MeshError]:
    living, is_served = tx.living(), bool(tx.staying())
    found = []
    for lane in lanes.overdue(tx, _LATE_SECONDS):
        what = _LANE_NAMES[lane.direction].format(lane.name)
        if lane.owner and lane.owner in living:
            pid = pid_of(lane.owner)
            cause = f"{what} is held by process {pid}, which has not moved for {lane.seconds:.0f} s"
            found.append(MeshError(cause, cure="if it is suspended, resume it; otherwise end it"))
        elif _should_be_taken_up(tx, lane.direction, is_served):
            found.append(MeshError(f"{what} has been due for {lane.seconds:.0f} s", cure=_RESTART))
    timeout = keyvalue.get(tx, "host", "turn_timeout")
    if timeout:
        for chat_id in turns.chats_running_since(tx, tx.now - float(timeout) - _LATE_SECONDS):
            cause = f"the turn in chat {chat_id} runs on past turn_timeout ({float(timeout):g} s)"
            found.append(MeshError(cause, cure="find what the agent waits for, or restart the peer"))
    return found


def _should_be_taken_up(tx: Tx, direction: lanes.Direction, is_served: bool) -> bool:
    if direction == "in":
        # Only the host knows how many turns it can run, so any turn at all may be the reason for the wait.
        is_busy = any(turn.message for turn in turns.running(tx))
        return inbox.is_hosted(tx) and not is_busy and failed_turns.pause(tx) is None
    return is_served and lanes.count_claimed(tx, direction) < MAX_PARALLEL_PEERS
