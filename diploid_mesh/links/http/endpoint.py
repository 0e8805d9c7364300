"""The mesh routes for a FastAPI app, ours or someone else's."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from diploid_mesh.errors import RejectedError
from diploid_mesh.links.http.receiver import Answer, refusal
from diploid_mesh.protocol import pace
from diploid_mesh.protocol.wire import MAX_REQUEST_BYTES

Receive = Callable[[bytes, Mapping[str, str]], Awaitable[Answer]]

#: How long a request's body may pause.
BODY_SECONDS = 30.0


class Endpoint:
    def __init__(self, receive: Receive) -> None:
        self._receive = receive

    def router(self, paths: Iterable[str]) -> APIRouter:
        router = APIRouter()
        for path in paths:
            router.add_route(path, self.handle, methods=["POST"])
        return router

    async def handle(self, request: Request) -> Response:
        headers = dict(request.headers.items())
        try:
            body = await self._read(request, headers.get("content-length", ""))
        except RejectedError as error:
            # Closing is what stops the rest of the body from being read.
            answer = refusal(error)
            answer = answer._replace(headers={**(answer.headers or {}), "Connection": "close"})
        else:
            answer = await self._receive(body, headers)
        return JSONResponse(answer.fields, answer.status, answer.headers)

    async def _read(self, request: Request, declared: str) -> bytes:
        if declared.isdecimal() and float(declared) > MAX_REQUEST_BYTES:
            raise _too_large()
        clock = asyncio.get_running_loop().time
        began, body = clock(), bytearray()
        try:
            async with asyncio.timeout(BODY_SECONDS) as deadline:
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > MAX_REQUEST_BYTES:
                        raise _too_large()
                    deadline.reschedule(pace.deadline(began, clock(), len(body), patience=BODY_SECONDS))
        except (TimeoutError, ClientDisconnect) as error:
            raise RejectedError(
                408, f"the body stalled after {len(body)} bytes", cure="send it again"
            ) from error
        return bytes(body)


def _too_large() -> RejectedError:
    return RejectedError(413, "the request is over 1 MiB", cure="send a shorter message, or a link")
