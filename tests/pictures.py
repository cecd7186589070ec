"""Pictures for tests, and what torchvision's transforms make of them by way of Pillow."""

import io

import numpy as np
from PIL import Image


def photo(width, height, seed=0):
    """Smooth colours under a fine grey grain, as a camera gives."""
    random = np.random.default_rng(seed)
    coarse = random.integers(30, 226, (height // 24 + 2, width // 24 + 2, 3), np.uint8)
    smooth = np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))
    grain = random.integers(-25, 26, (height, width, 1), np.int16)
    return Image.fromarray((smooth + grain).clip(0, 255).astype(np.uint8))


def encoded(picture, format="JPEG", **options):
    picture.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def rgb(file):
    return Image.open(io.BytesIO(file)).convert("RGB")


def planes(picture):
    return np.asarray(picture).transpose(2, 0, 1)


def resized(picture, height, width):
    return picture.resize((width, height), Image.Resampling.BILINEAR)


def centre(picture, size):
    """`Resize(size / 0.875)` and `CenterCrop(size)`."""
    height, width = size if isinstance(size, tuple) else (size, size)
    larger = int(height / 0.875), int(width / 0.875)
    if not isinstance(size, tuple):
        larger = [int(larger[0] * side / min(picture.size)) for side in picture.size[::-1]]
    top, left = round((larger[0] - height) / 2), round((larger[1] - width) / 2)
    return resized(picture, *larger).crop((left, top, left + width, top + height))


def mean_difference(first, second):
    return np.abs(np.asarray(first, np.float32) - np.asarray(second, np.float32)).mean()


def odd_files():
    """What real folders hold, by name."""
    base, turned = photo(83, 61), Image.Exif()
    turned[0x0112] = 6  # the orientation
    transparent = base.copy()
    transparent.putalpha(photo(83, 61, 1).convert("L"))
    deep = Image.fromarray(np.asarray(base.convert("L")).astype(np.uint16) * 2)
    return {
        "4:2:0": encoded(base),
        "4:2:2": encoded(base, subsampling=1),
        "4:4:4": encoded(base, subsampling=0, quality=98),
        "grey": encoded(base.convert("L")),
        "progressive": encoded(base, progressive=True),
        "restarts": encoded(base, restart_marker_blocks=3, optimize=True),
        "EXIF rotation": encoded(base, exif=turned),
        "not plain: 1 x 1": encoded(photo(1, 1)),
        "not plain: 1 x 300": encoded(photo(1, 300)),
        "not plain: 300 x 2": encoded(photo(300, 2)),
        "not plain: 7 x 9": encoded(photo(7, 9)),
        "17 x 16": encoded(photo(17, 16)),
        "tall": encoded(photo(200, 700)),
        "not plain: CMYK": encoded(base.convert("CMYK")),
        "not plain: RGB": encoded(base, keep_rgb=True),
        "not plain: a trailer": encoded(base) + b"and a video",
        "not plain: PNG": encoded(base, "PNG"),
        "not plain: transparent": encoded(transparent, "PNG"),
        "not plain: palette": encoded(base.convert("P"), "PNG", transparency=3),
        "not plain: 16 bits": encoded(deep, "PNG"),
        "not plain: 1 bit": encoded(base.convert("1"), "PNG"),
        "not plain: WebP": encoded(base, "WEBP"),
        "not plain: GIF": encoded(base, "GIF"),
        "not plain: TIFF": encoded(base, "TIFF"),
        "not plain: BMP": encoded(base, "BMP"),
    }


def declaring(file, width, height):
    """A JPEG whose header claims another size."""
    at = file.index(b"\xff\xc0") + 5
    return file[:at] + height.to_bytes(2) + width.to_bytes(2) + file[at + 4 :]
