"""Write files atomically, so that a crash leaves the old contents or the new, never a part."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def check_destination(path: Path, inputs: Sequence[Path] = ()) -> None:
    """Raise unless a file can be written at `path` without overwriting one of the `inputs`."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} to write {path.name} in.")
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"The folder {path.parent} is not writable.")
    if path.exists() and not path.is_file():
        raise FileExistsError(f"{path} is not a plain file, so it is not replaced.")
    if path.exists() and any(other.exists() and path.samefile(other) for other in inputs):
        raise FileExistsError(f"{path} is an input, so it is not replaced.")


@contextmanager
def reporting_full_disk(destination: Path | str) -> Iterator[None]:
    """Name the destination in the error of a full disk, an exceeded quota or a file size limit."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(f"Cannot write {destination}: {error.strerror}.") from None


def _temporary_name(neighbour: Path) -> Path:
    return neighbour.with_name(f".{uuid.uuid4().hex}.part")


@contextmanager
def temporary_folder(neighbour: Path) -> Iterator[Path]:
    """Yield a new folder beside the file `neighbour`, and remove it afterwards.

    `tempfile.TemporaryDirectory` creates its folder before it arranges the removal, so a signal
    that arrives in between leaves the folder behind.
    """
    folder = _temporary_name(neighbour.resolve())
    try:
        folder.mkdir(mode=0o700)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block ends without an error.

    A symbolic link is followed, and an existing file keeps its permissions.
    """
    path = path.resolve()
    check_destination(path)
    temporary = _temporary_name(path)
    try:
        with reporting_full_disk(path), temporary.open("wb") as file:
            if path.exists():
                temporary.chmod(path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
