"""Real `diploid-mesh` and registry processes, all ended when the test is."""

import itertools
import json
import os
import random
import re
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

from tests.support.cli import cli
from tests.support.waiting import until

BIN = Path(sys.executable).parent
COMMAND = os.environ.get("DIPLOID_MESH_COMMAND", str(BIN / "diploid-mesh"))
RECORDER = Path(__file__).with_name("recorder.py")

# Below the kernel's ephemeral range, and apart for each worker, so a stopped peer finds its port free.
_worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw9")[2:]) % 10
_ports = itertools.count(random.SystemRandom().randrange(2000))


def free_port():
    while True:
        port = 12000 + 2000 * _worker + next(_ports) % 2000
        try:
            with socket.create_server(("127.0.0.1", port)):
                return port
        except OSError:
            continue


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def json_lines(path):
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


class Process:
    def __init__(self, command, log_path, env=None, **options):
        self.log_path = log_path
        with log_path.open("wb") as log:
            self.popen = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | (env or {}),
                start_new_session=True,
                **options,
            )

    @property
    def output(self):
        return self.log_path.read_text(errors="replace")

    def wait_for(self, condition):
        def holds():
            value = condition()
            assert value or self.popen.poll() is None, f"the process ended:\n{self.output}"
            return value

        return until(holds)

    def says(self, pattern):
        return self.wait_for(lambda: re.search(pattern, self.output))

    def kill(self):
        """kill -9, of this process alone."""
        self.popen.kill()
        self.popen.wait()

    def stop(self):
        self.popen.terminate()
        return self.popen.wait(60)


class Peer:
    """One identity: its `serve` process and its commands."""

    def __init__(self, fleet, name, vault, env):
        self.fleet, self.name, self.vault, self.env = fleet, name, vault, env
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/mesh/receive"
        self.record = fleet.folder / f"{name}.turns"
        self.process = None
        self.identity = ["--name", name, "--vault", str(vault)]

    def recorder(self, *options):
        """`serve` arguments for an agent that records its turns; see recorder.py."""
        return "--exec", shlex.join([sys.executable, "-S", str(RECORDER), str(self.record), *options])

    def launch(self, *arguments, **options):
        command = [COMMAND, "serve", *self.identity, "--port", self.port, *arguments]
        self.process = self.fleet.start(command, self.env, **options)
        return self

    def ready(self):
        self.process.says("is listening at")
        return self

    def serve(self, *arguments, **options):
        return self.launch(*arguments, **options).ready()

    def init(self):
        cli("init", "--port", self.port, *self.identity, env=self.env)
        return self

    def run(self, *arguments, **options):
        return self.fleet.run(*arguments, *self.identity, env=self.env, **options)

    def quickly(self, *arguments, **options):
        """Like `run`, inside the test's process."""
        return cli(*arguments, *self.identity, env=self.env, **options)

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def log(self, **fields):
        printed = cli("log", "--json", "--limit", 0, *self.identity, env=self.env).stdout
        lines = [json.loads(line) for line in printed.splitlines()]
        return [line for line in lines if fields.items() <= line.items()]

    def turns(self, at_least=0):
        """The turns that have started. The last may still run, so wait for whatever its end brings."""
        until(lambda: len(json_lines(self.record)) >= at_least)
        return json_lines(self.record)

    def mcp(self, *arguments, **options):
        """An MCP client of `diploid-mesh mcp`."""
        server = StdioServerParameters(
            command=COMMAND, args=["mcp", *self.identity, *arguments], env=os.environ | self.env
        )
        return Client(server, **options)


class Fleet:
    def __init__(self, folder, vault):
        self.folder, self.vault = folder, vault
        self.processes = []

    def peer(self, name, *, vault=None, **settings):
        env = {f"MESH_{key.upper()}": str(value) for key, value in settings.items()}
        return Peer(self, name, vault or self.vault, env)

    def start(self, command, env=None, **options):
        process = Process(command, self.folder / f"process-{len(self.processes)}.log", env, **options)
        self.processes.append(process)
        return process

    def run(self, *arguments, env=None, status=0, input=""):
        command = [COMMAND, *map(str, arguments)]
        done = subprocess.run(
            command, input=input, capture_output=True, text=True, env=os.environ | (env or {}), timeout=120
        )
        assert status in (None, done.returncode), done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def registry(self, *arguments, port=None):
        """The real mesh-peer-registry server. `url` is its plain-HTTP address."""
        port = port or free_port()
        store = self.folder / f"registry-{port}.db"
        command = [BIN / "mesh-peer-registry", "--host", "127.0.0.1", "--port", port, "--store", store]
        process = self.start([*command, *arguments], {"MESH_REGISTRY_ALLOW_INSECURE": "1"})
        process.wait_for(lambda: accepts(port))
        process.port, process.url = port, f"http://127.0.0.1:{port}"
        return process

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            if process.popen.poll() is None:
                os.killpg(process.popen.pid, signal.SIGKILL)
                process.popen.wait()
            print(f"--- {shlex.join(process.popen.args)}\n{process.output[-6000:]}")
        for process in self.processes:
            assert process.popen.args[0] != COMMAND or "Traceback" not in process.output
