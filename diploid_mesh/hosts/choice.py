"""The host that the settings name."""

import importlib.util

from diploid_mesh.errors import ConfigError
from diploid_mesh.hosts.command import CommandHost
from diploid_mesh.mail.dispatcher import Host
from diploid_mesh.node import Node


def configured_host(node: Node) -> Host | None:
    settings = node.settings
    if settings.acp:
        if importlib.util.find_spec("acp") is None:
            raise ConfigError("--acp: the SDK is missing", cure="install diploid-mesh with its `acp` extra")
        from diploid_mesh.hosts.acp.host import AcpHost

        return AcpHost(node, settings.acp)
    return CommandHost(node, settings.exec) if settings.exec else None
