"""A2A as a link, in both directions.

Inwards, a *guest* holds a token of ours. Its task is a thread of stored messages (`tasks`), which `handler`
shows in A2A's terms and `server` serves.

Outwards, an *outside agent* is known by its URL. `outside` hands it our mail, and `follower` asks after each
task until there is something to take in.

`guests`, `tasks` and `link` work without the SDK, which is optional and slow to import.
"""

import importlib.util

from diploid_mesh.errors import ConfigError

#: A2A carries files inside its JSON, so both ends hold them whole in memory.
MAX_FILE_BYTES = 16 * 1024**2


def require_sdk() -> None:
    if importlib.util.find_spec("a2a") is None:
        raise ConfigError("A2A needs its SDK", cure="install diploid-mesh with its `a2a` extra")
