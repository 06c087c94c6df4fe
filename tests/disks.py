"""A disk that fills up, and a look at what a folder holds."""

from contextlib import contextmanager

import pytest


@contextmanager
def full_disk(room):
    """Meanwhile, the system refuses to let any file grow past `room` bytes."""
    resource = pytest.importorskip("resource", reason="limits on file size need POSIX")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }
