"""Results as netCDF files, with a checksum after their end, where other readers ignore it."""

import hashlib
import io
import os
from typing import BinaryIO

import numpy as np
import xarray as xr

from jaxbandit.core.files import PathLike, user_path, write_whole
from jaxbandit.results.format_1 import upgraded
from jaxbandit.version import FORMAT_VERSION

_MARK = b"jaxbandit sha256"
_TRAILER = len(_MARK) + hashlib.sha256().digest_size


def save(result: xr.Dataset, path: PathLike) -> None:
    """Write a result as netCDF-4. An existing file is replaced only once the new one is whole."""
    if not isinstance(result, xr.Dataset):
        raise TypeError(f"save takes (result, path), got {type(result).__name__} first.")
    # In memory first, since HDF5 does not survive a write that fails.
    versioned = result.drop_encoding().assign_attrs(format_version=FORMAT_VERSION)
    versioned.to_netcdf(buffer := io.BytesIO(), engine="h5netcdf")
    content = buffer.getbuffer()
    write_whole(path, content, _MARK + hashlib.sha256(content).digest())


def _is_intact(file: BinaryIO) -> bool:
    """Test the checksum. A file that ends where HDF5 says it does has none, and passes."""
    head, size = file.read(48), file.seek(0, os.SEEK_END)
    place = {b"\0": 40, b"\2": 28, b"\3": 28}.get(head[8:9], 0)  # by the superblock's version
    if int.from_bytes(head[place : place + 8], "little") == size:
        return True
    file.seek(0)
    digest, left = hashlib.sha256(), size - _TRAILER
    while left > 0 and (piece := file.read(min(left, 2**24))):
        digest.update(piece)
        left -= len(piece)
    return file.read() == _MARK + digest.digest()


def load(path: PathLike) -> xr.Dataset:
    """Read a saved result into memory. Nothing in the file is executed."""
    with user_path(path).open("rb") as file:
        if not _is_intact(file):
            raise ValueError(
                f"{path} is not a whole netCDF-4 file as jb.save writes it: it is cut short, "
                "damaged or of another kind."
            )
        file.seek(0)
        try:
            result = xr.load_dataset(
                file, engine="h5netcdf", decode_times=False, decode_timedelta=False
            )
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            raise ValueError(f"{path} is not a whole netCDF-4 file: {error}") from None
    result.attrs = {
        k: v.item() if isinstance(v, np.generic) else v for k, v in result.attrs.items()
    }
    version = result.attrs.get("format_version")
    if not isinstance(version, int):
        raise ValueError(f"{path} has no format_version, so jaxbandit did not write it.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this jaxbandit reads up to "
            f"{FORMAT_VERSION}. Upgrade jaxbandit."
        )
    return (upgraded(result) if version == 1 else result).drop_encoding()
