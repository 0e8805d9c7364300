"""The arguments that routes have in common. Each route is for the identity that `?as=NAME` names."""

from typing import Annotated

from fastapi import Depends, Path, Query, Request

from diploid_mesh.console.identities import Identities, Watched
from diploid_mesh.node import Node
from diploid_mesh.store.browsing import END

Seq = Annotated[int, Path(ge=0, le=END)]
Position = Annotated[int, Query(ge=0, le=END)]


async def _identities(request: Request) -> Identities:
    identities: Identities = request.app.state.identities
    return identities


Everyone = Annotated[Identities, Depends(_identities)]


async def _watched(everyone: Everyone, name: Annotated[str | None, Query(alias="as")] = None) -> Watched:
    return await everyone.get(name)


ShownWithChanges = Annotated[Watched, Depends(_watched)]


async def _node(watched: ShownWithChanges) -> Node:
    return watched.node


Shown = Annotated[Node, Depends(_node)]
