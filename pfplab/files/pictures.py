"""Image files, as arrays of shape (channels, height, width)."""

import os
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from pfplab.errors import FormatError, InputError, UnavailableError
from pfplab.files.paths import open_file

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm")
#: The usual values of white in files of 16 or 32 bits, which do not record how many of the bits are used.
WHITES = (255, 1023, 4095, 65535)
#: Ends the kind of a TIFF whose stored numbers rise towards black.
WHITE_IS_ZERO = " with white at zero"

# Pillow goes by content, and would hand some other formats to outside programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def natural_key(text: str) -> tuple[list[Any], str]:
    """A sort key that puts "2" before "10", and ignores case."""
    parts = re.split(r"([0-9]+)", text.casefold())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], text


def list_files(folder: Path) -> list[Path]:
    """The files under `folder`, relative to it and in natural order, without the hidden ones."""

    def refuse(error: OSError) -> None:
        raise UnavailableError(f"Cannot read {error.filename}: {error.strerror}.") from error

    files = []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__MACOSX"]
        if any(
            Path(parent).resolve() == above.resolve() for above in Path(parent).parents if Path(parent).is_symlink()
        ):
            raise InputError(f"{parent} is a link to a folder above it. Remove the link.")
        files += [Path(parent, name).relative_to(folder) for name in names if not name.startswith(".")]
    return sorted(files, key=lambda file: [natural_key(part) for part in file.parts])


def read_picture(path: Path) -> tuple[np.ndarray, str | None]:
    """The image, upright as its EXIF data say, with one channel or three.

    A transparent background becomes white behind a dark drawing, and black behind a light one.
    Returns pixels from 0 to 1 and None. If the file does not record the value of white, returns the stored whole
    numbers and their kind, such as "16-bit integers".
    """
    from PIL import ExifTags, Image, ImageOps

    with open_file(path) as stream, warnings.catch_warnings():
        warnings.simplefilter("error", Image.DecompressionBombWarning)
        try:
            with Image.open(stream, formats=_FORMATS) as image:
                if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:  # a camera's MPO adds a preview
                    raise FormatError(f"{path} holds several frames. Save each as a file of its own.")
                upright = ImageOps.exif_transpose(image)
                if (image.format, image.mode) == ("PPM", "I"):  # it states its white, which Pillow has scaled to 65535
                    return np.asarray(upright, np.float32)[None] / 65535, None
                if not image.mode.startswith(("I", "F")):  # converting these would clip them at 255
                    return _pixels(upright), None
                # Pillow inverts such a TIFF only up to 8 bits.
                photometric = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation)
                return _deep_pixels(upright, path, white_is_zero=photometric == 0)
        except FormatError:
            raise
        except Exception as error:  # Pillow's decoders raise a dozen kinds
            cause = "its format is unknown" if isinstance(error, Image.UnidentifiedImageError) else str(error)[:200]
            raise FormatError(f"Cannot read the image {path}: {cause}. Save it again, or remove it.") from error


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Grey as three equal channels, or colour as its luma."""
    if len(pixels) == channels:
        return pixels
    return np.repeat(pixels, 3, axis=0) if channels == 3 else np.tensordot(_LUMA, pixels, 1)[None].clip(0, 1)


def resized(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Stretched to this size: bilinear, with antialiasing."""
    from PIL import Image

    planes = (Image.fromarray(plane).resize((width, height), Image.Resampling.BILINEAR) for plane in pixels)
    return np.stack([np.asarray(plane) for plane in planes])


def _deep_pixels(image: Any, path: Path, white_is_zero: bool) -> tuple[np.ndarray, str | None]:
    pixels = np.asarray(image, np.float32)[None]
    low, high = pixels.min(), pixels.max()
    if image.mode == "F" and low >= 0 and high <= 1:
        return 1 - pixels if white_is_zero else pixels, None
    if not (low >= 0 and high <= WHITES[-1] and (pixels == pixels.round()).all()):
        raise FormatError(
            f"The pixels in {path} run from {low:g} to {high:g}, so black and white are unknown. "
            "Scale them yourself and save a .npy file."
        )
    kind = {"F": "floats", "I": "32-bit integers"}.get(image.mode, "16-bit integers")
    return pixels, kind + WHITE_IS_ZERO * white_is_zero


def _pixels(image: Any) -> np.ndarray:
    rgba = np.divide(image.convert("RGBA"), 255, dtype=np.float32).transpose(2, 0, 1)
    pixels = rgba[:3] * rgba[3]
    if pixels.mean() < rgba[3].mean() / 2:
        pixels = pixels + (1 - rgba[3])
    return pixels[:1] if (pixels == pixels[0]).all() else pixels
