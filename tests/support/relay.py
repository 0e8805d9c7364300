"""Loopback servers that pass bytes on to another loopback port."""

import asyncio
from contextlib import asynccontextmanager, suppress


@asynccontextmanager
async def serving(handle):
    """Runs `handle(reader, writer)` for each connection, and yields the port."""
    tasks = []

    def accept(reader, writer):
        task = asyncio.create_task(handle(reader, writer))
        task.add_done_callback(lambda _: writer.close())
        tasks.append(task)

    server = await asyncio.start_server(accept, "127.0.0.1", 0, limit=4 * 1024 * 1024)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def relay(reader, writer, port, bytes_per_second=float("inf")):
    async def pump(source, sink):
        with suppress(ConnectionError):
            while piece := await source.read(16 * 1024):
                sink.write(piece)
                await asyncio.sleep(len(piece) / bytes_per_second)
        sink.close()

    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))
    finally:
        far_writer.close()
