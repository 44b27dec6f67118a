"""Keeping paths inside the shared folder."""


def is_inside(root, file):
    return file.resolve().is_relative_to(root.resolve())


def locate(root, path):
    """What lies outside is treated as absent, so that a reply does not tell whether it exists."""
    if "\0" in path or not is_inside(root, root / path):
        raise FileNotFoundError(path)
    return (root / path).resolve()
