"""Make an AI agent a peer on a signed mesh."""

from typing import Any

from diploid_mesh.errors import MeshError

__version__ = "0.2.0"
__all__ = ["MeshError"]


def __getattr__(name: str) -> Any:
    # diploid-agent looks for `Plugin` here. It is not in __all__, which must import without diploid-agent.
    if name == "Plugin":
        from diploid_mesh.hosts.diploid.plugin import Plugin

        return Plugin
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
