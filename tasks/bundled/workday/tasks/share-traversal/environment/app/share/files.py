"""Reading and writing single files."""


def read(root, path):
    return (root / path).read_bytes()


def names(root, path):
    return sorted(entry.name for entry in (root / path).iterdir())


def write(root, path, content):
    file = root / path
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
