"""An image as a person would see it: upright, over white, in eight bits of sRGB."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

from llama._forks import Lock
from llama.media.formats import format_of
from llama.media.sources import file_bytes

MAX_PIXELS = 1 << 26
MAX_SIDE = 1 << 16
MAX_HALVED_PIXELS = 1 << 28  # For a baseline JPEG, which can be decoded at half its size.
MAX_SLOW_PIXELS = 1 << 22  # For the rare encodings that Pillow decodes in Python.

Pixels = NDArray[np.uint8]

# Pillow has dozens more, of which some are seldom tested and one runs a program.
_PLUGINS = {
    "JPEG": "Jpeg",
    "PNG": "Png",
    "WebP": "WebP",
    "GIF": "Gif",
    "AVIF": "Avif",
    "TIFF": "Tiff",
    "BMP": "Bmp",
    "Netpbm": "Ppm",
}
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_MAX_CHANNELS = 4
_NEARLY_WHITE = 224
_OVERSHOOT = 0.25  # Of the range. Resizing and sharpening leave floats a little outside it.

_loading = Lock()  # Threads may share a caller's image that has yet to read its file.


def read_image(source: object) -> Pixels:
    """Contiguous RGB, [height, width, 3]."""
    if isinstance(source, Image.Image):
        image = _from_caller(source)
    elif (data := file_bytes(source)) is not None:
        image = _from_file(data)
    elif hasattr(source, "__array__"):
        image = _from_array(np.asarray(source))
    else:
        raise TypeError(
            f"an image must be a path, bytes, a file, a data URL, a PIL image or an array, not {type(source).__name__}"
        )
    flat = _flattened(image)
    turn = _turn_of(image)
    return np.ascontiguousarray(flat if turn is None else flat.transpose(turn))


def _from_file(data: bytes) -> Image.Image:
    known = format_of(data)
    if known is None or known.name not in _PLUGINS:
        found = f"is {known.name}, and" if known else "is not an image of a known format:"
        raise ValueError(f"the file {found} an image must be one of {', '.join(_PLUGINS)}: convert it first")
    plugin = _PLUGINS[known.name]
    reader = getattr(import_module(f"PIL.{plugin}ImagePlugin"), f"{plugin}ImageFile")
    with _decoding(known.name):
        image: ImageFile.ImageFile = reader(io.BytesIO(data))
    if MAX_PIXELS < image.width * image.height <= MAX_HALVED_PIXELS and not image.info.get("progressive"):
        image.draft(None, (image.width // 2, image.height // 2))
    _check_size(*image.size)
    if image.width * image.height > MAX_SLOW_PIXELS and any(tile.codec_name in Image.DECODERS for tile in image.tile):
        raise ValueError(f"this kind of {known.name} has a limit of {MAX_SLOW_PIXELS:,} pixels: convert it to PNG")
    with _decoding(known.name):
        image.load()
    return image


def _from_caller(image: Image.Image) -> Image.Image:
    if image.format == "EPS":
        raise ValueError("the image is PostScript, which only another program can draw: convert it to PNG")
    _check_size(*image.size)
    with _loading:
        if isinstance(image, ImageFile.ImageFile) and image.tile and getattr(image.fp, "closed", image.fp is None):
            raise ValueError("the image's file was closed before it was read: call load() while it is open")
        with _decoding(image.format or "image's"):
            image.load()
    return image


def _from_array(array: NDArray[Any]) -> Image.Image:
    shape = array.shape
    if array.ndim == 4 and shape[0] == 1:
        array = array[0]
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim != 3 or min(array.shape[0], array.shape[2]) > _MAX_CHANNELS or array.size == 0:
        raise ValueError(f"an image's array must be [height, width], with up to 4 channels last or first, not {shape}")
    if array.shape[2] > _MAX_CHANNELS:
        array = np.moveaxis(array, 0, -1)
    _check_size(array.shape[1], array.shape[0])
    levels = _eight_bits(array)
    return Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise ValueError(f"the image has more than the limit of {MAX_PIXELS:,} pixels") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's parsers raise whatever they run into.
        raise ValueError(f"the {name} file is corrupt or cut short ({error})") from error


def _check_size(width: int, height: int) -> None:
    if width * height == 0:
        raise ValueError(f"the image is empty: it is {width} by {height} pixels")
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise ValueError(
            f"the image is {width} by {height} pixels, and the limit is {MAX_PIXELS:,} in all and {MAX_SIDE:,} a side"
            ": shrink it first"
        )


def _turn_of(image: Image.Image) -> Image.Transpose | None:
    """As in a viewer, damaged metadata does not spoil a sound picture."""
    with suppress(Exception):
        return _TO_UPRIGHT.get(image.getexif()[ExifTags.Base.Orientation])
    return None


def _flattened(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _from_deep_grey(image)
    if not image.has_transparency_data:
        return _in_srgb(image, profile)
    is_grey = image.mode in {"1", "L", "LA", "La"}
    image = image.convert("LA" if is_grey else "RGBA")
    colours, alpha = _in_srgb(image.convert("L" if is_grey else "RGB"), profile), image.getchannel("A")
    page = Image.composite(colours, Image.new("RGB", image.size, "white"), alpha)
    if np.asarray(page).min() < _NEARLY_WHITE or not alpha.getbbox():
        return page
    return Image.composite(colours, Image.new("RGB", image.size, "black"), alpha)  # It was made for a dark page.


def _from_deep_grey(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns most such pictures white."""
    values = np.asarray(image)
    grey = Image.fromarray(_eight_bits(values))
    if (clear := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(values != clear))
    return grey


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile:
        from PIL import ImageCms

        with suppress(OSError, ValueError, ImageCms.PyCMSError):  # A profile that is damaged, or for other channels.
            own = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if not ImageCms.getProfileDescription(own).startswith("sRGB"):
                colours = image if image.mode in {"L", "RGB", "CMYK"} else image.convert("RGB")
                image = (
                    ImageCms.profileToProfile(colours, own, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
                )
    return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bits(values: NDArray[Any]) -> Pixels:
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind not in "buif":
        raise TypeError(f"an image's array must hold integers or floats, not {values.dtype}")
    black, white = _range_of(values)
    levels = (values.astype(np.float32) - black) * (255 / (white - black))
    return np.asarray(levels.clip(0, 255).round(), np.uint8)


def _range_of(values: NDArray[Any]) -> tuple[float, float]:
    """Black and white: as the type says, or the least usual range that fits, or else the extremes."""
    if values.dtype.kind == "b":
        return 0, 1
    if values.dtype.kind == "u" and values.itemsize == 2:
        return 0, 65535
    low, high = float(values.min()), float(values.max())
    if not high - low <= float(np.finfo(np.float32).max):
        raise ValueError("the image has values that are not finite")
    whites, slack = ((1, 255), _OVERSHOOT) if values.dtype.kind == "f" else ((255, 65535), 0)
    white = next((white for white in whites if high <= white * (1 + slack)), None)
    if white and low >= -min(white, high) * slack:
        return 0, white
    return low, high if high > low else low + abs(low)
