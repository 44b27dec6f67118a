"""Simulated webs for tests."""

from pawbench_mcp.tasks.model.episode import read_web_requests


def page(title, body="", head=""):
    return f"<!doctype html><title>{title}</title>{head}<h1>{title}</h1>{body}"


def write_web(suite, files):
    """Write `assets/sites`. Each key is a host and a path."""
    for path, content in files.items():
        file = suite / "assets" / "sites" / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
    return suite / "assets" / "sites"


def web_task(cell_runner, files, **arguments):
    write_web(cell_runner.folder, files)
    return cell_runner.task(**{"web": "sites", **arguments})


def requests_of(cell_runner, episode):
    requests = read_web_requests(cell_runner.resources.blobs, episode.web_requests)
    return [(request.method, request.url, request.status) for request in requests]
