"""What the hosts that start a program share."""

import os
import shlex
import shutil
from pathlib import Path

from diploid_mesh import settings
from diploid_mesh.errors import ConfigError
from diploid_mesh.node import Node

#: In a harness's sessions folder: the settings of the peer that runs there.
HARNESS_SETTINGS = ".diploid-mesh.json"

_SHELL_WORDS = {"|", "||", "&&", ";", ">", ">>", "<", "2>", "2>&1", "&"}


def split_command(option: str, command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise ConfigError(f"{option}: {error}; quote it as for a shell") from error
    if _SHELL_WORDS.intersection(words):
        raise ConfigError(
            f"{option}: no shell reads this command; wrap pipes and redirections in sh -c '...'"
        )
    program = shutil.which(os.path.expanduser(words[0])) if words else None  # noqa: PTH111
    if program is None:
        raise ConfigError(f"{option}: cannot run {command!r}; give a program on PATH or an executable file")
    return [os.path.abspath(program), *words[1:]]  # noqa: PTH100 - resolving would leave a virtual environment


def save_settings(node: Node, path: Path) -> None:
    """With name and key spelt out, since a child may have another HOME."""
    resolved = {"agent_name": node.name, "private_key_path": node.own.key_path}
    settings.save(node.settings.model_copy(update=resolved), path)


def share_settings(node: Node) -> dict[str, str]:
    """Variables that make `diploid-mesh` in a child act as this very peer."""
    path = node.state_path / "settings.json"
    save_settings(node, path)
    return {
        "MESH_CONFIG": str(path),
        "MESH_AGENT_NAME": node.name,
        "MESH_VAULT_PATH": str(node.settings.vault_path),
    }
