"""Attaching files to a draft, within what its caller may send."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from diploid_mesh.actions import ancestry
from diploid_mesh.directory import keys
from diploid_mesh.errors import SendRefusedError
from diploid_mesh.mail import packing, shelf
from diploid_mesh.mail.drafts import Caller, Draft
from diploid_mesh.mail.packing import Fence
from diploid_mesh.node import Node


@asynccontextmanager
async def packed(node: Node, draft: Draft, caller: Caller) -> AsyncIterator[Draft]:
    """Yields the draft with our own copy of its files. Queue it inside, for any number of recipients."""
    if draft.bundle or not draft.files:
        yield draft
        return
    root, limit = node.store.database.files_path, node.settings.max_attachment_bytes
    fence = await shelf.off_the_loop(_fence, node, caller)
    bundle = await shelf.off_the_loop(packing.pack, root, draft.files, fence, limit)
    try:
        yield replace(draft, bundle=bundle)
    except SendRefusedError:
        # After any other error the message may be queued. If it is not, retention removes the copy.
        await shelf.off_the_loop(shelf.remove, [bundle.folder])
        raise


def _fence(node: Node, caller: Caller) -> Fence | None:
    """A person may attach anything. A turn's program may not attach our secrets, and a model is also kept
    to its working folder."""
    if not (caller.is_model or caller.turn or ancestry.is_unattended()):
        return None
    settings, key_path = node.settings, node.own.key_path
    secrets = [
        settings.vault_path,
        node.state_path,
        node.store.database.files_path,
        *keys.folders(settings),
        key_path,
        keys.previous_path(key_path),
    ]
    if settings.tls_key:
        secrets.append(settings.tls_key)
    if not caller.is_model:
        return Fence(None, tuple(secrets))
    return Fence(Path.cwd(), tuple(secrets))
