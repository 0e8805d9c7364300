"""An agent for --exec that stands in for a model: `recorder.py FILE [answer=TEXT]`.

It appends each turn to FILE. A body of `fail` fails, and `wait PATH` waits until PATH exists.
"""

import json
import os
import sys
import time
from pathlib import Path

options = dict(option.split("=", 1) for option in sys.argv[2:])
body = sys.stdin.buffer.read().decode()
turn = {name[5:].lower(): value for name, value in os.environ.items() if name.startswith("MESH_")}
with Path(sys.argv[1]).open("a") as record:
    record.write(json.dumps(turn | {"body": body, "pid": os.getpid()}) + "\n")
if body == "fail":
    sys.exit("this turn fails on purpose")
while body.startswith("wait ") and not Path(body[5:]).exists():
    time.sleep(0.02)
print(options.get("answer", ""))
