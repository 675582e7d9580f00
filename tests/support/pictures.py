"""Small images as a client would send them."""

import base64
import io

from PIL import Image


def picture(colour="red", size=(48, 32), form="PNG", **options):
    file = io.BytesIO()
    Image.new("RGB", size, colour).save(file, form, **options)
    return file.getvalue()


def in_base64(data):
    return base64.b64encode(data).decode()


def data_url(data, media_type="image/png"):
    return f"data:{media_type};base64,{in_base64(data)}"
