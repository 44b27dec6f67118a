"""Reading and writing single files."""

from .paths import locate


def read(root, path):
    return locate(root, path).read_bytes()


def names(root, path):
    return sorted(entry.name for entry in locate(root, path).iterdir())


def write(root, path, content):
    file = locate(root, path)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
