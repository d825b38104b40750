"""The errors that the program reports as one short message, and their exit codes."""


class InputError(ValueError):
    """Something that the user can fix. The message names the cause and the fix."""

    exit_code = 2


class RunError(RuntimeError):
    """A run that would fail again if restarted: a non-finite loss, a failed save."""

    exit_code = 3


class DivergedError(RunError):
    """A loss, weight or score is not finite."""


class PeerLostError(RuntimeError):
    """Another host of the job has gone. A restart may well succeed."""

    exit_code = 4

    def __init__(self, cause: Exception) -> None:
        advice = "Run the same command again to resume."
        super().__init__(f"Lost contact with another host: {str(cause)[:200]}\n{advice}")


class PreemptedError(RuntimeError):
    """The run was asked to stop, and has saved. The same command resumes it."""

    exit_code = 75  # EX_TEMPFAIL
