"""Lets a long poll tell our server that its connection waits on purpose.

The server closes its oldest connections when it has too many, which would be just these. A handler parks only
a request that it has authenticated, and bounds their number itself.
"""

from collections.abc import Callable
from contextvars import ContextVar

#: Our own server puts the way to park a request under this key of its ASGI scope.
SCOPE_KEY = "diploid_mesh.park"

current: ContextVar[Callable[[], None] | None] = ContextVar("park", default=None)


def park() -> None:
    """Does nothing inside another program's server, whose limits are its own."""
    park_this_request = current.get()
    if park_this_request:
        park_this_request()
