"""The way to a peer that cannot be dialled.

    sender ── deposit ──▶ relay ◀── collect ── recipient
             `link`     `mailbox`            `collector`

Both ends dial the relay, and neither needs the other to be up. A message stays in the sender's outbox until
the recipient's signed verdict has come back the same way. `protocol.packets` says why the relay need not be
trusted.
"""
