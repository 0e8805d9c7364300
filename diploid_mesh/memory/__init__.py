"""Shared memory: what one agent learns, the peers on the same subject can recall."""
