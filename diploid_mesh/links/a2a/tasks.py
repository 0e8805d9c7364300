"""A guest's task, as a view of stored messages.

A task is a thread: the guest's request, our answers, and the guest's answers to our questions. Nothing
records its state. That is read off the guest's last message and what we have said since, so it is as durable
as they are. The first line that fits decides:

    we have answered that the work failed           failed
    we have answered with reply=end                 completed
    the request was cancelled                       canceled
    our last answer asks back, with reply=yes       input-required
    the request, or our answer, was given up        failed
    it is held, or waits for its first turn         submitted
    a turn for it runs, or is still to come         working
    an agent has read it from the inbox             working
    otherwise                                       completed
"""

from typing import Literal, NamedTuple

from diploid_mesh.mail import progress
from diploid_mesh.protocol import dsn
from diploid_mesh.store import a2a, conversations
from diploid_mesh.store.a2a import Names
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Message

State = Literal["submitted", "working", "input-required", "completed", "failed", "canceled"]


class Standing(NamedTuple):
    state: State
    #: The answer that explains the state, or else our own words for it.
    said: Message | str | None = None


class Task(NamedTuple):
    #: One for each of the guest's messages.
    names: list[Names]
    #: All of its thread, oldest first.
    thread: list[Message]
    standing: Standing

    @property
    def id(self) -> str:
        return self.names[0].task_id

    @property
    def context_id(self) -> str:
        return self.names[0].context_id

    @property
    def request(self) -> Message:
        return next(message for message in self.thread if message.seq == self.names[-1].seq)

    @property
    def changed_at(self) -> float:
        return max(message.updated_at for message in self.thread)

    @property
    def is_over(self) -> bool:
        return self.standing.state in ("completed", "failed", "canceled")

    @property
    def is_at_rest(self) -> bool:
        """Whether nothing more will happen unless the guest acts."""
        return self.is_over or self.standing.state == "input-required"


def find(tx: Tx, guest: str, task_id: str) -> Task | None:
    names = a2a.in_task(tx, guest, task_id)
    if not names:
        return None
    thread = a2a.thread(tx, a2a.root_of(tx, names[0]))
    request = next(message for message in thread if message.seq == names[-1].seq)
    since = [message for message in thread if message.seq > request.seq and message.direction == "out"]
    return Task(names, thread, _standing(tx, request, since))


def is_answer(message: Message) -> bool:
    """Whether the guest may see it as our agent's words."""
    return message.direction == "out" and message.kind == "message" and message.status == "delivered"


def _standing(tx: Tx, request: Message, since: list[Message]) -> Standing:
    answers = [message for message in since if is_answer(message)]
    for answer in answers:
        if answer.is_failure:
            return Standing("failed", answer)
        if answer.reply == "end":
            return Standing("completed")
    if request.status == "cancelled":
        return Standing("canceled", _notice_in(since))
    if answers and answers[-1].reply == "yes":
        return Standing("input-required", answers[-1])
    if request.status == "failed":
        return Standing("failed", _notice_in(since))
    if request.status == "held":
        return Standing("submitted", "It is held until the operator releases it.")
    if request.status == "pending" and not request.attempts:
        return Standing("submitted")
    # An agent that has read it from the inbox has no turn that could end. Only its word ends the task.
    if request.status != "done" or not request.attempts or progress.is_worked_on(tx, request):
        return Standing("working")
    # What is sent after the work has ended must not open the task again.
    ended_at = max(message.updated_at for message in [request, *_turns_for(tx, request)])
    in_time = [message for message in since if message.kind == "message" and message.created_at <= ended_at]
    if any(message.status == "queued" for message in in_time):
        return Standing("working")
    if not all(map(is_answer, in_time)):
        return Standing("failed", _notice_in(since) or "The answer was withdrawn.")
    if not answers:
        return Standing("completed", "The agent finished with no answer.")
    return Standing("completed")


def _turns_for(tx: Tx, request: Message) -> list[Message]:
    return [message for message in conversations.serving(tx, request) if message.direction == "in"]


def _notice_in(since: list[Message]) -> str | None:
    """What a signed peer would have been told."""
    notices = [message for message in since if message.kind == "dsn"]
    if not notices:
        return None
    return dsn.final_failure(notices[-1].body)
