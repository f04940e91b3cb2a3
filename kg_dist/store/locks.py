"""Lets one process at a time write a folder."""

import logging
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from kg_dist.core.errors import UserError
from kg_dist.core.paths import AnyPath, ObjectPath

log = logging.getLogger(__name__)

LOCK = ".lock"
RENEWAL_SECONDS = 3.0
LEASE_SECONDS = 30.0


def locked(folder: AnyPath) -> AbstractContextManager[object]:
    """The lock is an entry of the folder whose name starts with `LOCK`. It ends with its process, however that ends."""
    if not isinstance(folder, Path):
        return _leased(folder)
    try:
        return FileLock(folder / LOCK, blocking=False).acquire()
    except Timeout:
        raise taken(folder) from None


def taken(folder: AnyPath) -> UserError:
    return UserError(f"Another run is writing {folder}. Wait for it, or choose another --out.")


@contextmanager
def _leased(folder: ObjectPath) -> Iterator[None]:
    """Object stores have no locks. Each claimant writes a lease and then looks for others, so two cannot both win."""
    lease, released = folder / f"{LOCK}-{secrets.token_hex(8)}", threading.Event()

    def renew() -> None:
        while not released.wait(RENEWAL_SECONDS):
            with suppress(OSError):
                lease.open("wb").close()

    lease.open("wb").close()
    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        _outlast_others(folder, lease)
        yield
    finally:
        released.set()
        renewing.join()
        with suppress(OSError):
            lease.unlink(missing_ok=True)


def _outlast_others(folder: ObjectPath, mine: ObjectPath) -> None:
    """Returns once all other leases have run out, and refuses if one is renewed. Only the store's clock is used."""
    first_seen: dict[str, float] = {}
    while True:
        leases = {info.base_name: info.mtime_ns / 1e9 for info in folder.listing() if info.base_name.startswith(LOCK)}
        now = leases.pop(mine.name)
        if all(now - written > LEASE_SECONDS for written in leases.values()):
            break
        if not first_seen:
            log.info("%s was written to a moment ago. Waiting to see whether that run has ended.", folder)
        if any(first_seen.setdefault(name, written) != written for name, written in leases.items()):
            raise taken(folder)
        time.sleep(RENEWAL_SECONDS / 3)
    for name in leases:
        (folder / name).unlink(missing_ok=True)
