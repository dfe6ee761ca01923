"""A program that the gateway runs in the sandbox, so that it never decodes an image itself:

    python3 shrink_image.py MAX_SIDE MAX_BYTES MEMORY_BYTES [FILE]

It reads the file or standard input, and writes a PNG or JPEG within those limits.
"""

from __future__ import annotations

import io
import sys
from typing import Any

from PIL import Image, ImageOps

# The decoded image, a converted copy and the result.
BYTES_PER_PIXEL = 10


def _encode(image: Any, kind: str, **options: Any) -> bytes:
    out = io.BytesIO()
    image.save(out, kind, **options)
    return out.getvalue()


def _load(source: Any, side: int, memory: int) -> Any:
    Image.MAX_IMAGE_PIXELS = None
    image: Any = Image.open(source, formats=["PNG", "JPEG", "GIF", "WEBP"])
    photo = image.format in ("JPEG", "MPO")
    image.draft(None, (side, side))
    # Running out of memory would end the kernel too.
    if image.width * image.height * BYTES_PER_PIXEL > memory:
        sys.exit("The sandbox has too little free memory for this image.")
    if image.mode.startswith("I"):
        image = image.convert("I").point(lambda value: value * (1 / 256)).convert("L")
    if image.mode not in ("L", "RGB", "RGBA"):
        image = image.convert("RGBA")
    image.thumbnail((side, side), Image.Resampling.LANCZOS)
    image = ImageOps.exif_transpose(image).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert(
        "RGB"
    ), photo


def shrink(source: Any, side: int, size: int, memory: int) -> bytes:
    image, photo = _load(source, side, memory)
    if not photo and len(encoded := _encode(image, "PNG")) <= size:
        return encoded
    while len(encoded := _encode(image, "JPEG", quality=85)) > size and max(image.size) > 1:
        side = max(1, int(max(image.size) * 0.9 * (size / len(encoded)) ** 0.5))
        image.thumbnail((side, side), Image.Resampling.LANCZOS)
    return encoded


def main() -> None:
    side, size, memory = map(int, sys.argv[1:4])
    source = sys.argv[4] if len(sys.argv) > 4 else io.BytesIO(sys.stdin.buffer.read())
    sys.stdout.buffer.write(shrink(source, side, size, memory))


if __name__ == "__main__":
    main()
