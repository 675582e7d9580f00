"""Images of every kind, as a person would see them."""

import base64
import io
import os
import struct
import zlib
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from llama.errors import FileAccessError
from llama.media import sources
from llama.media.images import read_image

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
GREY = PIXELS[..., 0]
WHITE = [255, 255, 255]
FORMATS = ["PNG", "JPEG", "WEBP", "GIF", "AVIF", "TIFF", "BMP", "PPM"]


def saved(image, form="PNG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def as_rgb(grey):
    return np.stack([grey] * 3, -1)


def assert_reads(source, expected, tolerance=0):
    pixels = read_image(source)
    assert (pixels.dtype, pixels.shape, pixels.flags.c_contiguous) == (np.uint8, np.shape(expected), True)
    assert np.abs(pixels.astype(int) - expected).max() <= tolerance


def png_claiming(width, height):
    data = saved(PIXELS)
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def test_every_source_gives_the_same_pixels(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (path := tmp_path / "a picture é.jpg").write_bytes(data := saved(PIXELS))
    encodings = base64.b64encode(data), base64.encodebytes(data), base64.urlsafe_b64encode(data).rstrip(b"=")
    urls = [f"data:image/png;base64,{each.decode()}" for each in encodings]
    urls.append("data:," + "".join(f"%{byte:02x}" for byte in data))
    paths = [path, str(path), path.as_uri(), f"~/{path.name}"]
    with path.open("rb") as file, Image.open(path) as image:
        for source in [*paths, *urls, data, bytearray(data), memoryview(data), file, file, image, PIXELS]:
            assert_reads(source, PIXELS)


@pytest.mark.parametrize("form", FORMATS)
def test_formats(form):
    flat = np.full((16, 24, 3), (200, 100, 50), np.uint8)
    assert_reads(saved(flat, form), flat, tolerance=3)


@pytest.mark.parametrize("form", ["PNG", "JPEG", "WEBP", "TIFF", "AVIF"])
def test_exif_turns_it_upright(form):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x112] = orientation
        data = saved(PIXELS, form, exif=exif)
        upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
        assert upright.size == ((9, 6) if orientation < 5 else (6, 9))
        for source in data, Image.open(io.BytesIO(data)), upright:
            assert_reads(source, np.asarray(upright))


def test_damaged_metadata_is_ignored():
    assert_reads(saved(PIXELS, exif=b"Exif\0\0junk", icc_profile=b"junk"), PIXELS)


def test_transparency_is_over_white():
    rgba = Image.fromarray(np.array([[[0, 0, 0, 0], [0, 0, 0, 255], [0, 0, 0, 128]]], np.uint8))
    expected = [[WHITE, [0, 0, 0], [127] * 3]]
    palette = Image.frombytes("P", (3, 1), bytes([0, 1, 2]))
    palette.putpalette(bytes(9))
    files = saved(rgba), saved(rgba, "WEBP", lossless=True), saved(palette, transparency=bytes([0, 255, 128]))
    premultiplied = rgba.convert("RGBa"), rgba.convert("LA").convert("La")
    for source in *files, *premultiplied, saved(rgba.convert("LA")), np.asarray(rgba), np.asarray(rgba) / 255:
        assert_reads(source, expected)


@pytest.mark.parametrize(
    ("values", "clear", "form"),
    [
        (np.array([[7, 0]], np.uint8), 7, "PNG"),
        (np.array([[7, 0]], np.uint8), 7, "GIF"),
        (np.array([[7, 0]], np.uint16), 7, "PNG"),
        (np.array([[[1, 2, 3], [0, 0, 0]]], np.uint8), (1, 2, 3), "PNG"),
    ],
)
def test_one_colour_that_is_transparent(values, clear, form):
    assert_reads(saved(values, form, transparency=clear), [[WHITE, [0, 0, 0]]])


def test_grey_of_any_depth():
    deep = GREY.astype(np.uint16) * 257
    files = saved(GREY), saved(deep), saved(deep.astype(">u2"), "TIFF"), saved(deep, "PPM")
    for source in *files, saved((GREY / 255).astype(np.float32), "TIFF"), Image.fromarray(GREY).convert("F"):
        assert_reads(source, as_rgb(GREY))
    assert_reads(saved(GREY > 127), as_rgb((GREY > 127) * 255))


@pytest.mark.parametrize("form", ["JPEG", "TIFF"])
def test_cmyk(form):
    assert_reads(saved(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), form), np.full((8, 8, 3), (255, 0, 0)), 2)


def test_a_profile_is_applied_unless_it_is_srgb():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert_reads(saved(PIXELS, icc_profile=srgb), PIXELS)
    swapped = srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    opaque = np.dstack([PIXELS, np.full_like(GREY, 255)])
    for pixels in PIXELS, opaque:
        assert_reads(saved(pixels, icc_profile=swapped), PIXELS[..., ::-1], tolerance=1)


@pytest.mark.parametrize("form", ["GIF", "WEBP", "PNG", "TIFF"])
def test_an_animation_is_its_first_frame(form):
    first, second = (Image.new("RGB", (4, 4), colour) for colour in ("red", "blue"))
    assert_reads(saved(first, form, save_all=True, append_images=[second], lossless=True), np.asarray(first))


def test_arrays_in_the_usual_layouts_and_types():
    planes = PIXELS.transpose(2, 0, 1)
    floats = PIXELS / 255, (planes / 255).astype(np.float16), PIXELS.astype(np.float32)
    for array in planes, planes[None], PIXELS[None], PIXELS.astype(int), PIXELS.astype(np.uint16) * 257, *floats:
        assert_reads(array, PIXELS)
    for array in GREY, GREY[None], GREY[..., None]:
        assert_reads(array, as_rgb(GREY))
    assert_reads(PIXELS[::-1, ::2], PIXELS[::-1, ::2])


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        ([-0.05, 0.2, 1.1], [0, 51, 255]),
        ([-1.0, -0.6, 1.0], [0, 51, 255]),
        ([-2.0, -1.0, 3.0], [0, 51, 255]),
        ([1000.0, 1200.0, 2000.0], [0, 51, 255]),
        ([-5.0, -5.0], [0, 0]),
    ],
)
def test_floats_outside_the_usual_ranges(values, levels):
    assert_reads(np.array([values]), as_rgb(np.array([levels])))


@pytest.mark.parametrize(
    ("source", "error", "words"),
    [
        (b"", ValueError, "is empty"),
        (b"Hello", ValueError, "not an image of a known format"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", ValueError, "is PostScript"),
        (b"RIFF\0\0\0\0WAVEfmt ", ValueError, "is WAV, and an image must be"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", ValueError, "is HEIC"),
        (b"<!DOCTYPE html>", ValueError, "is HTML"),
        (png_claiming(9000, 9000), ValueError, "9000 by 9000 pixels, and the limit"),
        (png_claiming(2**31 - 1, 2**31 - 1), ValueError, "the limit"),
        (png_claiming(1, 70_000), ValueError, "65,536 a side"),
        (b"P2 3000 3000 255 0", ValueError, "this kind of Netpbm has a limit"),
        (np.broadcast_to(np.uint8(0), (9000, 9000, 3)), ValueError, "the limit"),
        (Image.new("RGB", (0, 4)), ValueError, "is empty"),
        (Image.open(io.BytesIO(saved(PIXELS, "EPS"))), ValueError, "PostScript"),
        ("https://example.invalid/a.png", ValueError, "never fetched"),
        ("data:image/png;base64,@@@@", ValueError, "not valid base64"),
        ("A" * 5000, ValueError, "neither a path nor a data URL"),
        ("absent.png", FileAccessError, "cannot read 'absent.png'"),
        (".", ValueError, "is a folder"),
        (io.StringIO("a"), TypeError, "open as text"),
        (7, TypeError, "not int"),
        (np.zeros(5), ValueError, r"not \(5,\)"),
        (np.zeros((2, 8, 8, 3)), ValueError, "channels"),
        (np.zeros((8, 8, 8)), ValueError, "channels"),
        (np.full((8, 8), np.nan), ValueError, "not finite"),
        (np.zeros((8, 8), complex), TypeError, "complex"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_mistakes(source, error, words):
    with pytest.raises(error, match=words):
        read_image(source)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_file_that_is_cut_short(form):
    data = saved(np.random.default_rng(1).integers(0, 256, (64, 64, 3), np.uint8), form)
    with pytest.raises(ValueError, match="corrupt or cut short"):
        read_image(data[: len(data) * 2 // 3])


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="not an ordinary file"):
        read_image(tmp_path / "pipe")


def test_the_limit_on_bytes(tmp_path, monkeypatch):
    (path := tmp_path / "a.png").write_bytes(data := saved(PIXELS))
    monkeypatch.setattr(sources, "MAX_BYTES", len(data) - 1)
    for source in path, data, io.BytesIO(data), f"data:;base64,{base64.b64encode(data).decode()}":
        with pytest.raises(ValueError, match="larger than the limit"):
            read_image(source)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.sampled_from(FORMATS), st.dictionaries(st.integers(0, 400), st.integers(0, 255), min_size=1, max_size=4))
def test_damage_gives_pixels_or_a_value_error(form, changes):
    data = bytearray(saved(PIXELS, form))
    for place, byte in changes.items():
        data[place % len(data)] = byte
    with suppress(ValueError):
        assert read_image(data).shape[2] == 3


def test_white_on_nothing_goes_over_black():
    logo = np.full((4, 4, 4), 255, np.uint8)
    logo[:2, :, 3] = 0
    assert read_image(logo)[:, 0, 0].tolist() == [0, 0, 255, 255]


def test_a_jpeg_beyond_the_limit_is_halved(monkeypatch):
    monkeypatch.setattr("llama.media.images.MAX_PIXELS", 1000)
    Image.new("RGB", (64, 32), "red").save(file := io.BytesIO(), "JPEG")
    assert read_image(file).shape == (16, 32, 3)


def test_a_closed_file_is_not_called_corrupt(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as image:
        pass
    with pytest.raises(ValueError, match="closed before it was read"):
        read_image(image)
