"""Waking the agent, and holding it to the turn rules when it sends."""
