"""One small host for each kind of agent."""
