"""`bare PORT NAME KEY [WAIT]`: a FastAPI route that verifies NAME's signature and stores nothing."""

import asyncio
import json
import sys

import uvloop
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from diploid_mesh.links.http import server
from diploid_mesh.protocol import signing


async def _serve(port: str, name: str, key: str, wait: str = "0") -> None:
    keys = {name: signing.parse_public_key(key)}
    app = FastAPI()

    @app.post("/mesh/receive")
    async def receive(request: Request) -> JSONResponse:
        body = await request.body()
        data = request.headers["x-mesh-timestamp"].encode() + b"\n" + body
        if signing.verifies(keys[json.loads(body)["from"]], data, request.headers["x-mesh-signature"]):
            if float(wait):
                await asyncio.sleep(float(wait))
            return JSONResponse({"status": "accepted"}, 202)
        return JSONResponse({"status": "rejected"}, 401)

    async with server.serving(app, server.bind("127.0.0.1", int(port))):
        print("ready", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_serve(*sys.argv[1:]))
