"""Locks that don't outlive their process, on any file system."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease

# Where there is no flock, a holder renews a marker file, and one that stays unchanged for this long is taken over.
LEASE_SECONDS = 10.0
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)


def acquire(path: Path, timeout: float = -1, *, outwait_lease: bool = True) -> BaseFileLock:
    """A held lock, which the caller releases. Raises filelock's `Timeout`, unless `timeout` is negative.

    With `outwait_lease`, it waits long enough to tell a dead holder's lease from a live one's.
    """
    # filelock's own fallback is a marker that never expires, and that a job requeued on another machine can't break.
    lock: BaseFileLock = FileLock(path, fallback_to_soft=False, thread_local=False)
    try:
        lock.acquire(timeout)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        with suppress(OSError):
            path.unlink()
        lock = SoftFileLease(f"{path}.lease", lease_duration=LEASE_SECONDS, thread_local=False)
        lock.acquire(max(timeout, 1.5 * LEASE_SECONDS) if outwait_lease and timeout >= 0 else timeout)
    return lock


@contextmanager
def locked(path: Path, timeout: float = -1, *, outwait_lease: bool = True) -> Iterator[None]:
    lock = acquire(path, timeout, outwait_lease=outwait_lease)
    try:
        yield
    finally:
        lock.release()
