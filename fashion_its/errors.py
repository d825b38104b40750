"""The errors that the program reports as one short message, without a traceback."""


class InputError(ValueError):
    """Something that the user can fix. The message names the cause and the fix."""


class RunError(RuntimeError):
    """A run that cannot go on: a non-finite loss, a failed save, a lost peer."""
