"""What a user or an agent can do with a node. The CLI, the MCP tools and the hosts all call these."""
