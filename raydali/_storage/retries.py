"""Which failures of a filesystem may pass, and how long to wait for that."""

import errno
import random
import re
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# The most to wait before each retry. PyArrow's S3 client makes three attempts within each of ours.
PAUSES_S = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8)

_PASSING = {errno.EIO, errno.ESTALE, errno.EAGAIN, errno.ETIMEDOUT, errno.EMFILE, errno.ENFILE}
# PyArrow tells a store's answer only in words: its name if it has one, and else its status.
_REFUSAL = re.compile(
    r"AWS Error (ACCESS_DENIED|INVALID_\w+|MISSING_\w+|NO_SUCH_\w+|RESOURCE_NOT_FOUND"
    r"|SIGNATURE_DOES_NOT_MATCH)|HTTP status (3\d\d|4(?!08|29)\d\d)"
    r"|\b(PERMISSION_DENIED|UNAUTHENTICATED|NOT_FOUND|INVALID_ARGUMENT)\b"
)
_LASTING = FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError
_jitter = random.SystemRandom()  # the user's seeded generator is not ours to advance


def may_pass(error: OSError, local: bool) -> bool:
    """A remote failure may, unless the store has answered that the request itself is wrong."""
    if local:
        return error.errno in _PASSING
    return not isinstance(error, _LASTING) and not _REFUSAL.search(str(error))


def insist(attempt: Callable[[], T], local: bool) -> T:
    """Backs off exponentially, and with jitter, so that loaders do not return all at once."""
    for pause in PAUSES_S:
        try:
            return attempt()
        except OSError as error:
            if not may_pass(error, local):
                raise
        time.sleep(pause * _jitter.uniform(0.5, 1))
    return attempt()
