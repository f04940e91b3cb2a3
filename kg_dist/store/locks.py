"""Lets one process at a time write a folder."""

import logging
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from filelock import FileLock, Timeout

from kg_dist.core.errors import InfrastructureError, UserError
from kg_dist.core.object_store import clients_for, info_of, retried, uploading
from kg_dist.core.paths import GUARDS, AnyPath, ObjectPath

log = logging.getLogger(__name__)

LOCK = ".lock"
RENEWAL_SECONDS = 3.0
LEASE_SECONDS = 30.0
_CLAIM = "-claim"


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


class _Lease:
    """Two objects. The holder writes its heartbeat again and again, and its claim once.

    A successor deletes the claim and then looks at the heartbeat. The holder writes the heartbeat and then looks for
    the claim. So at least one of them sees the other, and a lease that ran out unnoticed simply goes on.
    """

    def __init__(self, key: PurePosixPath) -> None:
        self.heartbeat, self.claim = ObjectPath(key), ObjectPath(key.with_name(key.name + _CLAIM))
        self._renewed_at = (-float("inf"), -float("inf"))
        self._is_lost = False

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process has other clocks."""
        return _Lease, (self.heartbeat.key,)

    def renew(self) -> None:
        """Past the guards, and without long pauses."""
        began, store = _clocks(), clients_for(self.heartbeat.key).quick
        with uploading(store, self.heartbeat.key):
            pass
        if info_of(store, self.claim.key).is_file:
            self._renewed_at = began
        else:
            self._is_lost = True
            with suppress(OSError):
                store.delete_file(str(self.heartbeat.key))

    def require(self) -> None:
        """Before each change to the folder. Most of the lease is then left for the request to arrive in."""
        age = max(now - then for now, then in zip(_clocks(), self._renewed_at, strict=True))
        if not self._is_lost and age > LEASE_SECONDS / 3:
            retried(self.renew)
        if self._is_lost:
            raise InfrastructureError(
                f"Another run took over {self.heartbeat.parent} while this one could not reach it, so this one has "
                "stopped. Wait for that run, or choose another --out."
            )

    def keep(self, released: threading.Event) -> None:
        while not released.wait(RENEWAL_SECONDS) and not self._is_lost:
            with suppress(OSError):  # `require` makes up for it.
                self.renew()


def _clocks() -> tuple[float, float]:
    """The first stands still while the machine sleeps, and the second may be set back."""
    return time.monotonic(), time.time()


@contextmanager
def _leased(folder: ObjectPath) -> Iterator[None]:
    """Object stores have no locks. Each claimant writes a lease and then looks for others, so two cannot both win."""
    lease, released = _Lease(folder.key / f"{LOCK}-{secrets.token_hex(8)}"), threading.Event()
    renewing, guard = threading.Thread(target=lease.keep, args=(released,), daemon=True), (folder.key, lease.require)
    lease.claim.write_bytes(b"")
    renewing.start()
    try:
        _outlast_others(folder, lease)
        GUARDS.append(guard)
        yield
    finally:
        released.set()
        renewing.join()
        if guard in GUARDS:
            GUARDS.remove(guard)
        with suppress(OSError):
            lease.claim.unlink(missing_ok=True)
            lease.heartbeat.unlink(missing_ok=True)


def _outlast_others(folder: ObjectPath, mine: _Lease) -> None:
    """Returns once all other leases have run out, and refuses if one is renewed. Only the store's clock is used."""
    first_seen: dict[str, float] = {}
    while True:
        mine.require()
        now, others = _leases(folder, mine)
        if all(now - written > LEASE_SECONDS for written in others.values()):
            break
        if not first_seen:
            log.info("%s was written to a moment ago. Waiting to see whether that run has ended.", folder)
        if any(first_seen.setdefault(name, written) != written for name, written in others.items()):
            raise taken(folder)
        time.sleep(RENEWAL_SECONDS / 3)
    heartbeats = {name: written for name, written in others.items() if not name.endswith(_CLAIM)}
    for name in others.keys() - heartbeats.keys():
        (folder / name).unlink(missing_ok=True)
    if heartbeats and not _leases(folder, mine)[1].items() <= heartbeats.items():
        raise taken(folder)
    for name in heartbeats:
        (folder / name).unlink(missing_ok=True)


def _leases(folder: ObjectPath, mine: _Lease) -> tuple[float, dict[str, float]]:
    """When this lease was renewed, and when each object of the others was written."""
    times = {info.base_name: info.mtime_ns / 1e9 for info in folder.listing() if info.base_name.startswith(LOCK)}
    if mine.heartbeat.name not in times:
        raise taken(folder)
    times.pop(mine.claim.name, None)
    return times.pop(mine.heartbeat.name), times
