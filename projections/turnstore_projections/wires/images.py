"""The images that Claude reads. One that it refuses would fail every later request of its conversation."""

from io import BytesIO
from typing import NamedTuple

from .media import WEB_IMAGES, decode_base64, type_by_signature

LONGEST_SIDE = 8000  # pixels
# These count characters of base64, as both providers do.
LARGEST_ON_ANTHROPIC, LARGEST_ON_BEDROCK = 10 * 2**20, 5 * 2**20


class ImageCheck(NamedTuple):
    media_type: str  # as its bytes tell, or else as it was declared
    problem: str = ""  # what to call an image that has to be left out


def check_for_claude(encoded: str, declared: str, largest: int) -> ImageCheck:
    if len(encoded) > largest:
        return ImageCheck(declared, f"image over {largest // 2**20} MB")
    data = decode_base64(encoded)
    media_type = type_by_signature(data) or declared
    if not data or media_type not in WEB_IMAGES:
        return ImageCheck(media_type, f"image ({media_type[:50]})" if data else "empty image")
    if type_by_signature(data) and _longest_side(data) > LONGEST_SIDE:
        return ImageCheck(media_type, f"image over {LONGEST_SIDE} pixels")
    return ImageCheck(media_type)


def _longest_side(data: bytes) -> int:
    # It is slow to import, and most conversations have no image.
    import imagesize  # type: ignore[import-untyped]

    return int(max(imagesize.get(BytesIO(data))))
