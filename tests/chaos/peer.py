"""One process of the chaos run: `python -m tests.chaos.peer PLAN`.

It sends to each recipient as many messages as the file `allowance` has bytes, and appends what it does and
sees to its slot's record. A restarted process goes on from that record.
"""

import asyncio
import json
import os
import random
import sys
import time
from pathlib import Path

from diploid_mesh import MeshNode


def break_duplicate_detection():
    from diploid_mesh.store import messages, schema

    messages.with_id = lambda tx, peer, id: {}
    schema.MIGRATIONS[0] = schema.MIGRATIONS[0].replace(",\n    UNIQUE (id, peer, direction)", "")


class Agent:
    def __init__(self, plan):
        self.plan = plan
        self.node = MeshNode(plan["name"], **plan["settings"])
        self.node.on_message(self.turn)
        self.chance = random.Random(plan["process"])
        self.allowance = 0
        path = Path(plan["record"])
        whole_lines = path.read_bytes().rpartition(b"\n")[0].splitlines()
        self.earlier = [json.loads(line) for line in whole_lines]
        os.truncate(path, sum(len(line) + 1 for line in whole_lines))  # A kill can tear the last one.
        self.file = path.open("ab", buffering=0)

    def record(self, event, **fields):
        # The monotonic clock is the machine's, so the times of all processes compare.
        who = {"name": self.plan["name"], "process": self.plan["process"], "at": time.monotonic()}
        self.file.write(json.dumps({"event": event, **who, **fields}).encode() + b"\n")

    async def turn(self, message):
        seen = {"id": message.id, "body": message.body, "chat": message.chat_id}
        self.record("start", redelivery=message.redelivery, **seen)
        await asyncio.sleep(self.chance.uniform(0, 0.02))
        self.record("end", **seen)

    async def write_to(self, to):
        earlier = [line["event"] for line in self.earlier if line.get("to") == to]
        # A send that a kill cut off may or may not have been queued, so its text is not used again.
        tried, taken = earlier.count("sending"), earlier.count("taken")
        while taken < self.plan["quota"]:
            if taken >= self.allowance:
                await asyncio.sleep(0.02)
                continue
            body = f"{self.plan['slot']} to {to}, number {tried}"
            self.record("sending", to=to, body=body)
            result = await self.node.send(to, body, reply="no")
            self.record("taken", to=to, body=body, id=result.id, status=result.status)
            tried, taken = tried + 1, taken + 1

    async def write(self):
        await asyncio.gather(*map(self.write_to, self.plan["recipients"]))
        while (await self.node.status()).queued:
            await asyncio.sleep(0.1)
        self.record("finished")

    async def run(self):
        async with self.node, asyncio.TaskGroup() as tasks:
            self.record("up")
            tasks.create_task(self.write())
            while os.getppid() == self.plan["parent"]:
                self.allowance = Path(self.plan["allowance"]).stat().st_size
                await asyncio.sleep(0.02)
            os._exit(1)  # The run itself was killed.


if __name__ == "__main__":
    plan = json.loads(sys.argv[1])
    if plan["broken"]:
        break_duplicate_detection()
    asyncio.run(Agent(plan).run())
