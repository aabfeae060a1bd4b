"""Paths as users type them, and writing a file so that a reader sees all of it or none."""

import functools
import os
import uuid
from pathlib import Path

PathLike = str | os.PathLike[str]


def user_path(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))


def write_whole(
    path: PathLike, *parts: bytes | memoryview, durable: bool = True, mode: int = 0o666
) -> None:
    """Replace a file once its new content is all written. A failure leaves nothing behind.

    `durable` makes missing folders, and waits for the disk so that a power cut is safe too.
    """
    target = Path(os.path.realpath(user_path(path)))
    if durable:
        target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(temporary, "xb", opener=functools.partial(os.open, mode=mode)) as file:
            file.writelines(parts)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from error
    finally:
        temporary.unlink(missing_ok=True)
