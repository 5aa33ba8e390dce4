"""How failures reach the user: one message and an exit code."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from leafsight.core.console import console
from leafsight.core.errors import InputError, LeafsightError


def show(error: LeafsightError) -> None:
    console.print(f"Error: {error}", style="red")


@contextmanager
def plain_failures() -> Iterator[None]:
    try:
        yield
    except LeafsightError as error:
        show(error)
        sys.exit(error.exit_code)
    except OSError as error:
        if not error.filename:
            raise
        show(InputError(f"{error.filename}: {error.strerror}. Check the path, its permissions and the free space."))
        sys.exit(InputError.exit_code)
