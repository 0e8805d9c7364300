"""The MCP door: tools that parse, call an action and return its result."""
