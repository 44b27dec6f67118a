"""A folder as a zip."""

import io
import zipfile

from .paths import is_inside, locate


def pack(root, path):
    folder = locate(root, path)
    if not folder.is_dir():
        raise FileNotFoundError(path)

    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", strict_timestamps=False) as archive:
        for file in sorted(folder.rglob("*")):
            if file.is_file() and is_inside(root, file):
                archive.write(file, file.relative_to(folder))
    return packed.getvalue()
