"""The `fashion-its` program. Nothing heavy is imported until a command runs."""

import importlib
import logging
import os
import signal
import sys
import threading
import time

from fashion_its.cli import flags
from fashion_its.errors import (
    InputError,
    PassingError,
    PeerLostError,
    PreemptedError,
    RunError,
    is_passing,
)

_PEER_WORDS = ("gloo", "nccl", "coordination", "barrier", "heartbeat", "unavailable")
_AGREED_CODES = (InputError.exit_code, PreemptedError.exit_code)  # All hosts end with them.
_LAST_WORDS_SECONDS = 1  # JAX aborts the other hosts once the first has gone.
_RESEND_SECONDS = 0.01


def main() -> None:
    try:
        command = flags.parse(sys.argv[1:])
        if isinstance(command, str):
            print(command)
            return
        handler = logging.StreamHandler()
        logger = logging.getLogger("fashion_its")
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False
        if not sys.stderr.isatty():  # A log file keeps every redraw of a progress bar.
            os.environ.setdefault("TQDM_MININTERVAL", "10")
        sys.unraisablehook = _on_unraisable
        signal.signal(signal.SIGTERM, _terminate)
        _run(command)
    except (InputError, RunError, PassingError, PreemptedError) as error:
        _leave(str(error), error.exit_code)
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os._exit(0)
    except OSError as error:
        _leave(str(error), RunError.exit_code)
    except KeyboardInterrupt as stop:
        _leave("Interrupted.", 128 + (stop.args or [signal.SIGINT])[0])
    except (RuntimeError, ValueError) as error:
        # XLA has no class for a failed collective or a full device; only its message tells.
        text = str(error)
        if "RESOURCE_EXHAUSTED" in text:
            advice = "Lower train.batch_size or train.tile, or set train.store=host."
            _leave(f"Out of memory: {text[:200]}\n{advice}", RunError.exit_code)
        if not any(word in text.lower() for word in _PEER_WORDS):
            raise
        _leave(str(PeerLostError(error)), PeerLostError.exit_code)


def _run(command: flags.Command) -> None:
    try:
        importlib.import_module("fashion_its.cli.commands").run(command)
    except Exception as error:
        if not is_passing(error):
            raise
        raise PassingError(f"{error}\nThis may pass; the same command resumes.") from error


def _terminate(number: int, frame: object) -> None:
    """Unwinds as Ctrl-C does, so that half-written files are removed."""
    raise KeyboardInterrupt(number)


def _on_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
    error = unraisable.exc_value
    if isinstance(error, KeyboardInterrupt):  # Python drops one that lands in a finaliser.
        number = (error.args or [signal.SIGINT])[0]
        threading.Timer(_RESEND_SECONDS, os.kill, (os.getpid(), number)).start()
    elif str(error) != "Event loop is closed":  # TensorStore's, for each array of a failed save
        sys.__unraisablehook__(unraisable)


def _leave(message: str, code: int) -> None:
    print(f"fashion-its: {message}", file=sys.stderr, flush=True)
    jax = sys.modules.get("jax")
    if jax and jax.distributed.is_initialized() and code not in _AGREED_CODES:
        time.sleep(_LAST_WORDS_SECONDS * (jax.process_index() == 0))
        os._exit(code)  # The exit handlers of JAX and Orbax would wait for the other hosts.
    sys.exit(code)
