"""The real diploid-agent, with the scripted ACP agent in place of a model."""

import json
import os
import shlex
import sys
from pathlib import Path

import yaml

from tests.support.outsider import http
from tests.support.processes import Peer, accepts, json_lines
from tests.support.waiting import until

ACP_AGENT = Path(__file__).with_name("acp_agent.py")


def script(*steps):
    return "run:" + json.dumps(steps)


def send(agent, message, **arguments):
    return {"tool": "mesh_send", "agent": agent, "message": message, **arguments}


class AgentRecord:
    def __init__(self, path):
        self.path = path

    def events(self, event, at_least=0):
        def found():
            return [line for line in json_lines(self.path) if line["event"] == event]

        until(lambda: len(found()) >= at_least)
        return found()

    def texts(self, event="prompt", at_least=0):
        return [line["text"] for line in self.events(event, at_least)]

    def results(self, at_least=0):
        return [line["result"] for line in self.events("tool", at_least)]


def acp(peer, capabilities=None):
    """`serve` arguments for the scripted agent, whose record becomes `peer.agent`."""
    peer.agent = AgentRecord(peer.record)
    extra = [] if capabilities is None else [json.dumps(capabilities)]
    return "--acp", shlex.join([sys.executable, "-S", str(ACP_AGENT), str(peer.record), *extra])


class Harness(Peer):
    """Configured as users have it. `mesh` adds to harness.mesh, `plugin` to its entry; None drops a key."""

    def __init__(
        self, fleet, name, *, vault=None, mesh=None, plugin=None, engine=None, python=sys.executable
    ):
        super().__init__(fleet, name, vault or fleet.vault, {})
        self.python = python
        self.origin = f"http://127.0.0.1:{self.port}"
        self.folder = fleet.folder / name
        self.agent = AgentRecord(self.record)
        (self.folder / "persona").mkdir(parents=True)
        (self.folder / "persona" / "SOUL.md").write_text("A test persona.\n")
        key = self.vault / "keys" / f"{name}.pem"
        server = {
            "name": "diploid-mesh",
            "command": "python",
            "args": [
                *("-m", "diploid_mesh.mcp", "--chat-id", "{chat_id}"),
                *("--sessions-root", "{sessions_root}", "--harness-url", "{harness_url}"),
            ],
            "env": [
                f"MESH_AGENT_NAME={name}",
                f"MESH_PRIVATE_KEY_PATH={key}",
                f"MESH_VAULT_PATH={self.vault}",
            ],
        }
        entry = {
            "name": "mesh",
            "enabled": True,
            "module": "diploid_mesh",
            "prompt_slot": "mesh",
            "first_prompt_only": False,
            "prompt_order": 50,
            "max_prompt_chars": 4096,
            "state_file": "chat_mesh_state.json",
            "mcp_server": server,
        } | (plugin or {})
        self.config = {
            "persona": {"name": f"{name}-{self.port}", "profile_root": str(self.folder / "persona")},
            "engine": {
                "provider": "generic",
                "bin": sys.executable,
                "start_args": ["-S", str(ACP_AGENT), str(self.record)],
                "context_window": 1_000_000,
            }
            | (engine or {}),
            "harness": {
                "listen_port": self.port,
                "sessions_root": str(self.folder / "sessions"),
                "notifications": {"enabled": True, "outbox_delivery": True, "mesh_telegram_float": True},
                "mesh": {
                    "enabled": True,
                    "agent_name": name,
                    "private_key_path": str(key),
                    "vault_path": str(self.vault),
                    "chat_mapping": "per_sender",
                    "fallback_chat_id": "mesh:inbox",
                    "ingress_module": "diploid_mesh.ingress",
                    "mcp_enabled": True,
                }
                | (mesh or {}),
                "plugins": [{key: value for key, value in entry.items() if value is not None}],
            },
        }

    def launch(self):
        (self.folder / "harness.yaml").write_text(yaml.safe_dump(self.config))
        command = [self.python, "-m", "diploid_agent.telegram_ingress", "--config", "harness.yaml"]
        scratch = self.folder / "tmp"
        scratch.mkdir(exist_ok=True)
        path = f"{Path(self.python).parent}:{os.environ['PATH']}"
        environment = {
            "ACP_API_KEY": "none",
            "PATH": path,
            "TMPDIR": str(scratch),
            "DIPLOID_CONTROL_DIR": ".",
        }
        self.process = self.fleet.start(command, environment, cwd=self.folder)
        return self

    def ready(self):
        self.process.wait_for(lambda: accepts(self.port))
        return self

    def chat(self, chat_id, message):
        """An operator's turn."""
        return http.post(f"{self.origin}/chat", json={"chat_id": chat_id, "message": message}).json()

    def outbox(self):
        """Empties the harness's outbox, and returns (chat, text) for each item."""
        found = []
        while (item := http.get(f"{self.origin}/outbox", params={"wait": 0}).json()).get("chat_id"):
            found.append((item["chat_id"], (item.get("result") or {}).get("reply") or ""))
        return found

    def floats(self, at_least):
        found = []
        until(
            lambda: (
                found.extend(i for i in self.outbox() if i[1].startswith("System:")) or len(found) >= at_least
            )
        )
        return found

    def state(self, chat_id):
        return json.loads((self.folder / "sessions" / chat_id / "chat_mesh_state.json").read_text())

    def settled(self, count):
        """The incoming messages, once `count` of them are over."""
        until(lambda: sum(line["status"] in ("done", "failed") for line in self.log(direction="in")) >= count)
        return [(line["id"], line["status"]) for line in self.log(direction="in", kind="message")]
