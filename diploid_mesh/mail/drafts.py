"""What is to be sent, and by whom."""

from dataclasses import dataclass
from typing import get_args

from diploid_mesh.errors import SendRefusedError
from diploid_mesh.protocol import dsn, envelope
from diploid_mesh.protocol.envelope import Action, Reply


@dataclass(frozen=True)
class Draft:
    to: str
    body: str
    action: Action = "do"
    reply: Reply = "yes"
    ref: str | None = None
    session: str | None = None
    from_session: str | None = None

    def __post_init__(self) -> None:
        for name in ("to", "ref", "session", "from_session"):
            value = getattr(self, name)
            if (value or name == "to") and not envelope.is_value(value):
                label = "the recipient's name" if name == "to" else name
                raise SendRefusedError(f"{label} must be {envelope.VALUE_RULE}")
        for name, choices in (("action", get_args(Action)), ("reply", get_args(Reply))):
            if getattr(self, name) not in choices:
                raise SendRefusedError(f"{name} must be one of {', '.join(choices)}")
        if not self.body.strip():
            raise SendRefusedError("the message is empty", cure="give some text")
        if dsn.is_dsn(self.body.lstrip()):
            raise SendRefusedError(
                "a message that starts with [mesh-dsn] would wake no one", cure="put a word before it"
            )

    @property
    def peer(self) -> str:
        return self.to.lower()


@dataclass(frozen=True)
class Caller:
    """Who sends, as far as the door knows. The default is a person, outside any turn."""

    #: The turn that the host itself put this caller in.
    turn: str | None = None
    chat_id: str | None = None
    #: A model's tool call: rate-limited outside a turn, and given a `ref` if it names none.
    is_model: bool = False
    #: One tool process serves all of a harness's chats, so the call belongs to whichever turn is running.
    any_chat: bool = False
    #: The turn that a model says it is in.
    token: str | None = None
    #: The call comes from a person's window, and answers should return to this very process.
    is_window: bool = False
