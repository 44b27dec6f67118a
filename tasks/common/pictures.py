"""Images that are small enough to show to a model."""

import base64
import io

MAX_PIXELS = 1568
MAX_BYTES = 700 * 1024
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp")


def for_a_model(content: bytes) -> tuple[bytes, str] | None:
    """Return the image, scaled down if it is large, and its media type, or None if `content` is not an image.

    Decoding is slow, so call this from a thread.
    """
    from PIL import Image

    try:
        with Image.open(io.BytesIO(content), formats=["PNG", "JPEG", "GIF", "WEBP", "BMP"]) as image:
            image.load()
            is_small = len(content) <= MAX_BYTES and max(image.size) <= MAX_PIXELS
            if is_small and image.format in ("PNG", "JPEG"):
                return content, f"image/{image.format.lower()}"

            image.thumbnail((MAX_PIXELS, MAX_PIXELS))
            page = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None

    smaller = io.BytesIO()
    page.convert("RGB").save(smaller, "JPEG", quality=85)
    return smaller.getvalue(), "image/jpeg"


def data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
