"""How failures reach the user: one message and an exit code."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from leafsight.core.console import console
from leafsight.core.errors import InputError, LeafsightError


def show(error: LeafsightError) -> None:
    console.print(f"Error: {error}", style="red")


@contextmanager
def as_plain_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise LeafsightError(
                "The disk is full. Free some space (`leafsight cache` can help), and run the same command again."
            ) from None
        if not error.filename:
            raise
        raise InputError(f"{error.filename}: {error.strerror}. Check the path and its permissions.") from None


@contextmanager
def plain_failures() -> Iterator[None]:
    try:
        with as_plain_errors():
            yield
    except LeafsightError as error:
        show(error)
        sys.exit(error.exit_code)
