"""Results as netCDF files."""

import os
from pathlib import Path

import numpy as np
import xarray as xr

from jaxbandit.core.files import replacing
from jaxbandit.version import FORMAT_VERSION


def save(result: xr.Dataset, path: str | os.PathLike[str]) -> None:
    """Write a result as netCDF-4. An existing file is replaced only once the new one is whole."""
    if not isinstance(result, xr.Dataset):
        raise TypeError(f"save takes (result, path), got {type(result).__name__} first.")
    with replacing(Path(path), durable=True) as temporary:
        versioned = result.drop_encoding().assign_attrs(format_version=FORMAT_VERSION)
        versioned.to_netcdf(temporary, engine="h5netcdf")


def load(path: str | os.PathLike[str]) -> xr.Dataset:
    """Read a saved result into memory. Nothing in the file is executed."""
    with open(path, "rb") as file:
        try:
            result = xr.load_dataset(
                file, engine="h5netcdf", decode_times=False, decode_timedelta=False
            )
        except (OSError, ValueError, KeyError) as error:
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
    return result.drop_encoding()
