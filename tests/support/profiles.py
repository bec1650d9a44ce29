"""ICC profiles, made from Little CMS's own sRGB."""

import struct

from PIL import ImageCms

# Red, green and blue in XYZ under D50.
DISPLAY_P3 = (0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)


def _tags(profile):
    entries = (struct.unpack_from(">4sII", profile, 132 + 12 * i) for i in range(int.from_bytes(profile[128:132])))
    return {name: profile[start : start + size] for name, start, size in entries}


def icc_profile(name, primaries=None, grey_gamma=None):
    """sRGB under that `name`, with any other `primaries`, or else a grey profile."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    tags, text, header = _tags(srgb), name.encode("utf-16-be"), srgb[4:128]
    tags[b"desc"] = struct.pack(">4s4xII4sII", b"mluc", 1, 12, b"enUS", len(text), 28) + text
    for tag, point in zip((b"rXYZ", b"gXYZ", b"bXYZ"), primaries or (), strict=False):
        tags[tag] = struct.pack(">4s4x3i", b"XYZ ", *(round(65536 * value) for value in point))
    if grey_gamma:
        curve = struct.pack(">4s4xIH", b"curv", 1, round(256 * grey_gamma))
        tags, header = (
            {b"desc": tags[b"desc"], b"wtpt": tags[b"wtpt"], b"kTRC": curve},
            header.replace(b"RGB ", b"GRAY"),
        )
    table, body = len(tags).to_bytes(4), b""
    for tag, content in tags.items():
        table += struct.pack(">4sII", tag, 132 + 12 * len(tags) + len(body), len(content))
        body += content + bytes(-len(content) % 4)
    return (128 + len(table) + len(body)).to_bytes(4) + header + table + body
