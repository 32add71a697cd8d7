import io

import cv2
import numpy as np
import pytest
from helpers import draw_face
from PIL import Image, PngImagePlugin

from mmhyperface.io.images import decode_image

FACE = Image.fromarray(draw_face(0, 0)[:, :90])
HISTORY = PngImagePlugin.PngInfo()
HISTORY.add_text("history", "x" * 3_000_000, zip=True)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("JPEG", {}),
        ("JPEG", dict(progressive=True, subsampling=1)),
        ("JPEG", dict(xmp=b'<x tiff:Orientation="6"/>')),
        ("JPEG", dict(exif=b"Exif\0\0junk and more junk")),
        ("MPO", dict(save_all=True, append_images=[FACE.rotate(9)])),
        ("PNG", dict(exif=b"Exif\0\0junk and more junk")),
        ("PNG", dict(pnginfo=HISTORY)),
        ("BMP", {}),
    ],
)
def test_a_file_gives_the_pixels_that_opencv_reads(kind, options):
    FACE.save(file := io.BytesIO(), kind, **options)
    wanted = cv2.imdecode(np.frombuffer(file.getvalue(), np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    assert np.array_equal(decode_image(file.getvalue()), wanted)
