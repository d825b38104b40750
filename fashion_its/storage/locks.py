"""Keeping a second run out of a folder, and checking that all hosts see the same one."""

import contextlib
import glob
import os
import sys
import threading
import time
import uuid
from collections.abc import Iterator

import filelock
import fsspec
from etils import epath

from fashion_its.errors import InputError
from fashion_its.runtime import hosts
from fashion_its.storage.files import is_remote, refresh

LEASE_SECONDS = 10.0
LOCK_FILE, _LEASE = ".lock", ".lease-"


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
    refresh(probe)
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
    """A bucket has no locks, but it lets only one writer create a file.

    A run holds the lease of the highest number, and keeps rewriting it. A newcomer that sees no
    change creates the next number. A run that was only stalled then finds that, and ends.
    """
    system, path = fsspec.url_to_fs(os.fspath(folder))

    def leases() -> dict[int, bytes]:
        system.invalidate_cache(path)
        names = system.glob(f"{glob.escape(path)}/{_LEASE}*")
        found = {name: system.cat_file(name) for name in names}
        return {int(name.rpartition("-")[2]): text for name, text in found.items()}

    if before := leases():
        time.sleep(3 * LEASE_SECONDS)
        if (now := leases()) and now != before:
            raise _busy(folder)
    number = max(before, default=0) + 1
    mine, done = f"{path}/{_LEASE}{number}", threading.Event()
    try:
        system.pipe_file(mine, uuid.uuid4().bytes, mode="create")
    except FileExistsError:
        raise _busy(folder) from None
    if {n: text for n, text in leases().items() if n != number}.items() - before.items():
        system.rm_file(mine)  # The old leases had gone, and another run has begun from 1.
        raise _busy(folder)

    def renew() -> None:
        while not done.wait(LEASE_SECONDS):
            with contextlib.suppress(Exception):  # Whatever failed may work at the next turn.
                if max(leases(), default=0) != number:
                    _give_way(folder)
                system.pipe_file(mine, uuid.uuid4().bytes)

    thread = threading.Thread(target=renew, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        with contextlib.suppress(Exception):  # A lease that stays behind only delays the next run.
            system.rm([f"{path}/{_LEASE}{n}" for n in leases() if n <= number])


def _give_way(folder: epath.Path) -> None:
    """Ends at once, for even a last checkpoint would be written over the other run's."""
    print(f"fashion-its: Another run has taken {folder} over.", file=sys.stderr, flush=True)
    os._exit(InputError.exit_code)
