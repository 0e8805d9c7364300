"""Which permission requests an ACP agent is granted. A peer's message must not get a shell by default."""

import re
from collections.abc import Collection

SERVER_NAME = "diploid-mesh"

_SERVER = "diploid[-_]mesh"
_TOOL = (
    "mesh_(?:send|ask|broadcast|map_session|thread|inbox|list|status|health|register|publish|sync|"
    "deregister|join|remember|recall|forget|mood)"
)
# ACP gives no field for a tool's MCP server, and each agent spells the pair its own way.
_OUR_TOOL = re.compile(
    rf"(?:Tool: )?(?:(?:mcp_{{1,2}})?{_SERVER}(?:__|[_/.:]))?{_TOOL}|{_TOOL} \({_SERVER} MCP Server\)"
)


def allows(policy: Collection[str], *, kind: str | None, title: str | None, raw_input: object) -> bool:
    if "all" in policy or (kind or "other") in policy:
        return True
    # The model words a shell call's title, so a title counts only on a call that is nothing else.
    is_command = isinstance(raw_input, dict) and "command" in raw_input
    return kind in (None, "other") and not is_command and _OUR_TOOL.fullmatch(title or "") is not None
