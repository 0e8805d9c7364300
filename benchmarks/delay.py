"""`delay PORT TO_PORT SECONDS`: passes TCP on to another port of loopback, that much later each way."""

import asyncio
import sys

import uvloop


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, seconds: float) -> None:
    loop, pieces = asyncio.get_running_loop(), asyncio.Queue()

    async def write_when_due() -> None:
        while True:
            due, piece = await pieces.get()
            await asyncio.sleep(due - loop.time())
            if not piece:
                return writer.close()
            writer.write(piece)

    writing = asyncio.create_task(write_when_due())
    while not writing.done():
        piece = await reader.read(1 << 20)
        pieces.put_nowait((loop.time() + seconds, piece))
        if not piece:
            await writing


async def _serve(port: str, to_port: str, seconds: str) -> None:
    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(to_port))
        await asyncio.gather(
            _copy(reader, far_writer, float(seconds)), _copy(far_reader, writer, float(seconds))
        )

    async with await asyncio.start_server(connect, "127.0.0.1", int(port)) as server:
        print("ready", flush=True)
        await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(*sys.argv[1:]))
