"""How long ranks and their launcher wait for each other, in seconds. `run.hang_seconds` is the user's own limit."""

# For all ranks to reach the rendezvous. They start together, and differ only in how long their imports take.
RENDEZVOUS = 45
# Between two heartbeats, and between two checks of them.
POLL_INTERVAL = 0.25
# For a rank's main thread to raise by itself, once the run has failed. The other waits after a failure scale with it.
GRACE_PERIOD = 2.0
# Added to a rank's limit on its own progress. On a GPU, waiting for a dead peer looks like being stuck, so the peer's
# missing heartbeat must be noticed first.
STUCK_MARGIN = 4 * POLL_INTERVAL
# For a spawned rank to exit after a successful run, since a user's logger may have something to flush.
CLEAN_EXIT = 30
# torchrun terminates all ranks when one exits, and the store may go with rank 0. So after a failure, the rank that
# shows the error waits for the others to read it from the store, and they wait for it to be shown.
BEFORE_SHOWING_ERROR = 2 * POLL_INTERVAL
BEFORE_SILENT_EXIT = GRACE_PERIOD + 6 * POLL_INTERVAL
