"""The errors that the program reports as one short message, and their exit codes."""

import errno
import re

_NETWORK_PACKAGES = ("gcsfs", "aiohttp", "requests", "google")
_PASSING_CODES = (errno.EIO, errno.ESTALE, errno.EAGAIN, errno.ENETUNREACH, errno.EHOSTUNREACH)
_PASSING_STATUS = "(UNAVAILABLE|DEADLINE_EXCEEDED|ABORTED): "


class InputError(ValueError):
    """Something that the user can fix. The message names the cause and the fix."""

    exit_code = 2


class RunError(RuntimeError):
    """A run that would fail again if restarted: a non-finite loss, a full disk."""

    exit_code = 3


class DivergedError(RunError):
    """A loss, weight or score is not finite."""


class PassingError(RuntimeError):
    """Storage or the network has failed in a way that a restart may well get past."""

    exit_code = 4


def is_passing(error: BaseException | None) -> bool:
    """Whether this error, or one that caused it, says nothing against trying again."""
    if error is None or isinstance(error, BrokenPipeError):
        return False
    if type(error).__module__.partition(".")[0] in _NETWORK_PACKAGES:
        return getattr(error, "code", None) not in (400, 401, 403, 404)
    return (
        isinstance(error, PassingError | ConnectionError | TimeoutError)
        or getattr(error, "errno", None) in _PASSING_CODES
        # TensorStore, under Orbax, has only its status to tell by.
        or (type(error) is ValueError and bool(re.match(_PASSING_STATUS, str(error))))
        or is_passing(error.__cause__)
    )


class PeerLostError(RuntimeError):
    """Another host of the job has gone. A restart may well succeed."""

    exit_code = 4

    def __init__(self, cause: Exception) -> None:
        advice = "Run the same command again to resume."
        super().__init__(f"Lost contact with another host: {str(cause)[:200]}\n{advice}")


class PreemptedError(RuntimeError):
    """The run was asked to stop, and has saved. The same command resumes it."""

    exit_code = 75  # EX_TEMPFAIL
