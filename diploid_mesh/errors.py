"""The exception tree. Every message is one line that names the cause and, where there is one, the cure."""


class MeshError(Exception):
    """Something that the user, the agent or a peer can act on."""


class ConfigError(MeshError):
    """A setting, key or identity file is wrong."""


class SendRefusedError(MeshError):
    """A message was not queued, and used up nothing."""


class HopLimitError(SendRefusedError):
    """Refused because of the hop count of the stored message `message_seq`."""

    def __init__(self, reason: str, message_seq: int) -> None:
        super().__init__(reason)
        self.message_seq = message_seq


class StoreError(MeshError):
    """The database cannot be used right now."""


class RegistryError(MeshError):
    """The registry is unreachable or said no."""


class UnreachableError(MeshError):
    """A request got no complete answer."""


class AddressBlockedError(MeshError):
    """A URL points where we may not dial."""


class TurnFailedError(MeshError):
    """The agent did not finish its turn."""


class AgentDownError(MeshError):
    """The agent can take no message just now, through no fault of this one. It quotes the agent's words."""


class TurnPostponedError(MeshError):
    """The agent cannot take a turn now. Nothing ran, so it does not count as an attempt."""

    def __init__(self, reason: str, seconds: float) -> None:
        super().__init__(reason)
        self.seconds = seconds


class RejectedError(MeshError):
    """A peer's request is refused; `status` is the HTTP answer."""

    def __init__(self, status: int, reason: str, *, retry_after: float | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.retry_after = retry_after
