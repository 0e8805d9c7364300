"""Four peers exchange messages through a faulty proxy while their processes get kill -9.

Two of them cannot be dialled. They collect their mail from a third, which is killed like the rest.

Half of the messages are requests, which are answered, finish with no answer, carry a file, expire or are
cancelled.

The seed fixes the victims, how far the traffic has come at each kill, and the faults that each route
meets. The scheduler still has its say, so no two runs are quite alike.
"""

import argparse
import asyncio
import io
import json
import math
import os
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from unittest.mock import patch

from diploid_mesh import settings
from diploid_mesh.directory import own
from diploid_mesh.directory.vault import Vault
from tests.chaos import checker, outcomes, script, traffic
from tests.chaos.peer import BREAKS
from tests.chaos.proxy import FAULTS, TIMEOUT, Proxy
from tests.support.cli import cli
from tests.support.postgres import Postgres
from tests.support.processes import Fleet, free_port
from tests.support.waiting import PATIENCE

ROOT = Path(__file__).resolve().parents[2]
NAMES = ("ada", "lin", "max", "zoe")
#: With `--replicas`, it is the relay that runs twice.
RELAY, BEHIND_IT = NAMES[0], NAMES[2:]


class StuckError(Exception):
    pass


def is_open(line):
    if line["status"] in ("queued", "pending", "running"):
        return True
    return outcomes.is_request(line) and outcomes.outcome_in(line) is None


class Slot:
    """The place of one process, and of those that follow it."""

    def __init__(self, fleet, seen, label, name):
        self.fleet, self.traffic, self.label, self.name = fleet, seen, label, name
        self.port, self.lives, self.plan = free_port(), 0, {}
        self.record = fleet.folder / f"{label}.jsonl"
        self.record.touch()
        self.events, self._said, self._offset = [], set(), 0
        #: The ids of its requests that need never arrive.
        self.doomed = set()

    @property
    def life(self):
        return f"{self.label}/{self.lives}"

    def start(self):
        self.lives += 1
        plan = self.plan | {"name": self.name, "slot": self.label, "process": self.life}
        plan |= {"record": str(self.record), "parent": os.getpid()}
        command = [sys.executable, "-m", "tests.chaos.peer", json.dumps(plan)]
        self.process = self.fleet.start(command, {"PYTHONPATH": str(ROOT)}, cwd=self.fleet.folder)

    def read(self):
        with self.record.open("rb") as file:
            file.seek(self._offset)
            lines = file.read().split(b"\n")[:-1]
        self._offset += sum(len(line) + 1 for line in lines)
        for line in map(json.loads, lines):
            if line["event"] in traffic.EVENTS:
                self.traffic.note(line)
                continue
            self.events.append(line)
            self._said.add((line["process"], line["event"]))
            if line["event"] == "taken" and script.kind(line["body"]) in script.MAY_BE_CALLED_OFF:
                self.doomed.add(line["id"])

    def log(self):
        values = self.plan["settings"]
        identity = ["--name", self.name, "--vault", values["vault_path"]]
        printed = cli("log", "--json", "--limit", 0, *identity, env={"MESH_STORE_URL": values["store_url"]})
        return [json.loads(line) for line in printed.stdout.splitlines()]

    def said(self, event):
        return (self.life, event) in self._said


class Run:
    def __init__(self, options, fleet, store_url):
        self.options, self.fleet, self.store_url = options, fleet, store_url
        self.proxy, self.traffic, self.kills = Proxy(options.seed), traffic.Traffic(), {}
        self.slots = [Slot(fleet, self.traffic, name, name) for name in NAMES]
        if store_url:
            self.slots.append(Slot(fleet, self.traffic, f"{RELAY}-replica", RELAY))
        self.streams = len(self.slots) * (len(NAMES) - 1)
        self.quota = math.ceil(options.messages / self.streams)
        self.allowance = fleet.folder / "allowance"
        self.allowance.touch()
        #: The lines of every peer's `log --json`.
        self.log = []

    @property
    def events(self):
        return [line for slot in self.slots for line in slot.events]

    async def until(self, what, condition):
        """Waits for as long as the agents record anything."""
        progress, deadline = None, None
        while True:
            for slot in self.slots:
                slot.read()
                if slot.process.popen.poll() is not None:
                    raise StuckError(f"{slot.life} ended by itself:\n{slot.process.output[-2000:]}")
            if condition():
                return
            if progress != (progress := sum(len(slot.events) for slot in self.slots)):
                deadline = time.monotonic() + PATIENCE
            if time.monotonic() > deadline:
                raise StuckError(f"nothing happened for {PATIENCE:g} s while waiting for {what}")
            await asyncio.sleep(0.02)

    async def set_up(self):
        for name in NAMES:
            slots = [slot for slot in self.slots if slot.name == name]
            values = {
                "vault_path": str(self.fleet.vault),
                "relay": name == RELAY,
                "store_url": self.store_url if len(slots) > 1 else None,
                "max_wakes_per_hour": 0,
                "max_turn_attempts": self.options.kills + 1,
                "delivery_backoff": 0.05,
                "delivery_timeout": TIMEOUT,
            }
            if name in BEHIND_IT:
                values |= {"url": await self.proxy.front([]), "via": RELAY}  # That URL leads nowhere.
            else:
                values["url"] = await self.proxy.front([slot.port for slot in slots])
            identity = settings.load(values | {"agent_name": name})
            own.load(identity, Vault(self.fleet.vault), create=True).register(
                url=values["url"], via=identity.via
            )
            for slot in slots:
                slot.plan = {
                    "settings": values | {"port": slot.port},
                    "recipients": [other for other in NAMES if other != name],
                    "quota": self.quota,
                    "allowance": str(self.allowance),
                    "broken": self.options.broken,
                    "seed": self.options.seed,
                }
        for slot in self.slots:
            slot.start()
        await self.until("the peers to start", lambda: all(slot.said("up") for slot in self.slots))

    async def kill_during(self, victim, first, last, chance):
        """Let each stream go on to its message `last`, and kill part of the way there."""
        await self.until(f"{victim.life} to start", lambda: victim.said("up"))
        os.truncate(self.allowance, last)
        moment = self.streams * chance.uniform(first, last)
        await self.until("messages to arrive", lambda: self.dealt_with() >= moment)
        victim.process.kill()
        self.kills[victim.life] = victim.name, time.monotonic()
        victim.start()

    def dealt_with(self):
        return len(set(self.traffic.arrived).union(*(slot.doomed for slot in self.slots)))

    async def let_everything_end(self):
        await self.until("the last sends", lambda: all(slot.said("finished") for slot in self.slots))
        deadline = time.monotonic() + PATIENCE
        while True:
            await asyncio.sleep(0.5)
            earlier, self.log = self.log, []
            for slot in self.slots[: len(NAMES)]:
                self.log += await asyncio.to_thread(slot.log)
            if not any(map(is_open, self.log)):
                return
            if self.log != earlier and not any(line["status"] == "queued" for line in self.log):
                deadline = time.monotonic() + PATIENCE
            if time.monotonic() > deadline:
                raise StuckError(f"this has not ended: {next(filter(is_open, self.log))}")

    async def play(self):
        chance, victims = random.Random(self.options.seed), []
        try:
            await self.set_up()
            for number in range(self.options.kills):
                victims = victims or chance.sample(self.slots, len(self.slots))
                first, last = (self.quota * n // self.options.kills for n in (number, number + 1))
                await self.kill_during(victims.pop(), first, last, chance)
            os.truncate(self.allowance, self.quota)
            await self.let_everything_end()
        except StuckError as error:
            return [str(error)]
        finally:
            self.proxy.close()
        return []

    @property
    def turns(self):
        return [turn for chat in checker.chats(self.events).values() for turn in chat]

    def requests(self):
        return outcomes.gather(
            self.log, self.events, self.turns, self.traffic, time.time() - time.monotonic()
        )

    def check(self):
        requests = self.requests()
        called_off = [request.id for request in requests if request.outcome in ("cancelled", "expired")]
        broken = checker.check(self.events, self.traffic.answers["accepted"], self.kills, called_off)
        return broken | outcomes.check(requests, self.kills) | {"readable on the wire": self.proxy.readable}

    def figures(self):
        counts = Counter(line["event"] for line in self.events)
        turns, requests = self.turns, self.requests()
        ends = Counter(request.outcome for request in requests)
        results = Counter(request.result for request in requests if request.result)
        by_slot = Counter(turn.process.partition("/")[0] for turn in turns)
        return {
            "messages taken": counts["taken"],
            "sends cut off by a kill": counts["sending"] - counts["taken"],
            "kills": len(self.kills),
            "  of the relay": sum(name == RELAY for name, _ in self.kills.values()),
            "requests": len(requests),
            **{f"  {end}": ends[end] for end in outcomes.ENDS},
            "cancels": results.total(),
            **{f"  said {result}": count for result, count in sorted(results.items())},
            "files read by an agent": sum(len(turn.files) for turn in turns),
            "progress frames": self.traffic.progress_frames,
            "HTTP requests": self.proxy.faults.total(),
            **{f"  {fault}": self.proxy.faults[fault] for fault in FAULTS},
            "deposits at the relay": self.proxy.kinds["deposit"],
            "answered as duplicates": self.traffic.answers["duplicate"].total(),
            "turns": len(turns),
            **{f"  on {slot.label}": by_slot[slot.label] for slot in self.slots},
            "turns repeated": len(turns) - len({turn.id for turn in turns}),
            "turns marked as redeliveries": sum(turn.redelivery for turn in turns),
        }


def parse(arguments):
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--messages", type=int, default=10_000, help="at least this many")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--replicas", action="store_true", help="run the relay twice, on PostgreSQL")
    parser.add_argument(
        "--break", dest="broken", nargs="+", default=[], choices=BREAKS, help="show that the checker can fail"
    )
    return parser.parse_args(arguments)


def main(arguments=None):
    options = parse(arguments)
    folder, began = Path(tempfile.mkdtemp(prefix="mesh-chaos-")), time.monotonic()
    with ExitStack() as stack:
        store_url = stack.enter_context(Postgres()).new_database() if options.replicas else None
        environment = {name: value for name, value in os.environ.items() if not name.startswith("MESH_")}
        stack.enter_context(patch.dict(os.environ, environment | {"HOME": str(folder)}, clear=True))
        stack.enter_context(redirect_stdout(io.StringIO()))  # A fleet prints every log as it ends.
        run = Run(options, stack.enter_context(Fleet(folder, folder / "vault")), store_url)
        problems = asyncio.run(run.play())
    for slot in run.slots:
        slot.read()
    problems += [f"{p.log_path} has a traceback" for p in run.fleet.processes if "Traceback" in p.output]
    broken = run.check()
    figures = {"seed": options.seed, "seconds": round(time.monotonic() - began), **run.figures()}
    for label, figure in (figures | {rule: len(found) for rule, found in broken.items()}).items():
        print(f"{label:<30}{figure:>7}")
    problems += [f"{rule}: {'; '.join(found[:3])}" for rule, found in broken.items() if found]
    if problems:
        print(*problems, f"FAILED; the records and logs are in {folder}", sep="\n")
        return 1
    shutil.rmtree(folder)
    print("passed")
    return 0
