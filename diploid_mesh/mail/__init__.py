"""What happens to a message, whichever link carries it and whichever host runs its turn.

    link ── accept ──▶ inbound ──▶ store ──▶ dispatcher ──▶ host ──▶ agent
    link ◀─ deliver ── courier ◀── store ◀── outbound ◀── actions

Start with `lifecycle`, whose table says what may happen. The other modules decide when.
"""
