"""Keeping a second run out of a folder, and checking that all hosts see the same one."""

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator

import filelock
from etils import epath

from fashion_its.errors import InputError
from fashion_its.runtime import hosts
from fashion_its.storage.files import is_remote

LEASE_SECONDS = 10.0
LOCK_FILE = ".lock"


@contextlib.contextmanager
def exclusive(folder: epath.Path) -> Iterator[None]:
    """Creates `folder` and holds it for this job. A killed job leaves nothing to clean up."""
    with contextlib.ExitStack() as stack:
        hold = _lease if is_remote(folder) else _lock

        def take() -> None:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(hold(folder))

        hosts.on_first(take)
        require_shared(folder)
        yield


def require_shared(folder: epath.Path) -> None:
    """Fails on all hosts unless each can read what the first writes in `folder`."""
    tokens = hosts.gather(uuid.uuid4().hex)
    if len(tokens) == 1:
        return
    probe = folder / f".shared-{tokens[0]}"
    hosts.on_first(lambda: probe.write_text(""))
    seen = hosts.gather(probe.exists())
    hosts.on_first(probe.unlink)
    if not all(seen):
        raise InputError(
            f"Host {seen.index(False)} does not see the files that host 0 writes in {folder}. "
            "Use storage that all hosts share, such as a gs:// path or a network file system."
        )


def _busy(folder: epath.Path) -> InputError:
    return InputError(f"Another run is using {folder}; stop it, or choose another folder.")


@contextlib.contextmanager
def _lock(folder: epath.Path) -> Iterator[None]:
    try:
        held = filelock.FileLock(folder / LOCK_FILE, timeout=1).acquire()
    except filelock.Timeout:
        raise _busy(folder) from None
    with held:
        yield


@contextlib.contextmanager
def _lease(folder: epath.Path) -> Iterator[None]:
    """Buckets have no locks: a live run keeps rewriting a file, and a newcomer watches it."""
    lease = folder / ".lease"
    if lease.exists():
        before = lease.read_text()
        time.sleep(3 * LEASE_SECONDS)
        if lease.exists() and lease.read_text() != before:
            raise _busy(folder)
    mine = uuid.uuid4().hex
    lease.write_text(mine)
    time.sleep(LEASE_SECONDS / 5)  # Of two runs that start together, the later write wins.
    if lease.read_text() != mine:
        raise _busy(folder)
    done = threading.Event()

    def renew() -> None:
        while not done.wait(LEASE_SECONDS):
            with contextlib.suppress(OSError):
                lease.write_text(uuid.uuid4().hex)

    thread = threading.Thread(target=renew, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        lease.unlink(missing_ok=True)
