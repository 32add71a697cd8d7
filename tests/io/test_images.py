import io

import cv2
import numpy as np
import pytest
from helpers import draw_face
from PIL import Image, PngImagePlugin

from mmhyperface.apis import open_faces
from mmhyperface.errors import InputError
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


@pytest.mark.parametrize(("progressive", "interval"), [(0, 0), (1, 0), (0, 7)])
def test_a_jpeg_may_lack_its_end_marker_but_none_of_its_picture(progressive, interval):
    options = cv2.IMWRITE_JPEG_PROGRESSIVE, progressive, cv2.IMWRITE_JPEG_RST_INTERVAL, interval
    options += cv2.IMWRITE_JPEG_QUALITY, 75
    whole = cv2.imencode(".jpg", np.array(FACE), options)[1].tobytes()
    for lost in (1, 2):
        assert np.array_equal(decode_image(whole[:-lost]), decode_image(whole))
    restart = whole.index(b"\xff\xd2") if interval else 700
    assert all(decode_image(whole[:kept]) is None for kept in (restart, len(whole) - 40))


def test_a_folder_gives_every_kind_of_file_that_decodes(tmp_path):
    kinds = dict(jpe="JPEG", jfif="JPEG", avif="AVIF", gif="GIF", jp2="JPEG2000")
    kinds = {suffix: kind for suffix, kind in kinds.items() if kind in Image.SAVE}
    for suffix, kind in kinds.items():
        FACE.save(tmp_path / f"a.{suffix}", kind)
    faces = open_faces(tmp_path)
    assert len(faces) == len(kinds)
    for index in range(len(faces)):
        assert np.abs(faces.decode(index).astype(int) - FACE).mean() < 8  # Most of them are lossy.
    (tmp_path / "clip.mov").write_bytes(b"\0\0\0\x14ftypqt  ")
    with pytest.raises(InputError, match="is a video"):
        open_faces(tmp_path / "clip.mov")


@pytest.mark.parametrize(("suffix", "alpha"), [(".png", 0), (".png", 1), (".tif", 0), (".ppm", 0)])
@pytest.mark.parametrize("gain", [1, 16])
def test_dark_colour_of_16_bits_is_refused(suffix, alpha, gain):
    pixels = np.asarray(FACE, np.uint16) * gain
    pixels = np.pad(pixels, [(0, 0), (0, 0), (0, alpha)], constant_values=65535)
    with pytest.raises(InputError, match="nearly black"):
        decode_image(cv2.imencode(suffix, pixels)[1].tobytes())
