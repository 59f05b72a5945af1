"""What agenttrace raises and warns of."""

import difflib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(Exception):
    """Bad input or usage. The message names the cause and the place."""


class UnsupportedError(InputError):
    """The data lacks what a predictor, policy or analysis needs. The message says what."""


class AgenttraceWarning(UserWarning):
    """The command went on, but its result needs this caveat."""


def warn(message: str) -> None:
    warnings.warn(message, AgenttraceWarning, stacklevel=3)


@contextmanager
def located(place: object) -> Iterator[None]:
    """Around code that reads a user's input: its errors become an InputError naming ``place``."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{place}: {error.strerror}") from None
    except (ValueError, InputError) as error:
        raise InputError(f"{place}: {error}") from None


def unknown_name(kind: str, name: str, choices: Iterable[str]) -> InputError:
    known = list(choices)
    close = difflib.get_close_matches(name, known, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"unknown {kind} {name!r}.{hint} Choose from: {', '.join(known)}")
