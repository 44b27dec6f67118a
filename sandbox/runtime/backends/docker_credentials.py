"""Registry credentials from Docker's config.json, where a credential helper may be missing or broken.

The Docker SDK asks the helpers before every build and pull, and fails if one cannot be run. That is common: Docker
Desktop writes `"credsStore": "desktop"`, and an MCP client often starts the server with a short PATH.
"""

import shutil
from contextlib import suppress
from typing import Any, cast

from docker import auth
from docker.credentials import StoreError
from docker.errors import DockerException


class BuildCredentials(auth.AuthConfig):
    """The credentials that are sent with a build. Base images are pulled first, so a build can do without."""

    def get_all_credentials(self) -> Any:
        config: Any = super()  # The SDK does not give these members types.
        helpers: list[str | None] = [config.creds_store, *config.cred_helpers.values()]
        if all(shutil.which(_program(helper)) for helper in helpers if helper):
            with suppress(StoreError, DockerException):
                return config.get_all_credentials()
        return dict(config.auths)


def pull_credentials(image: str) -> tuple[dict[str, Any], str]:
    """Return the credentials for an image's registry, and advice to show if the pull then fails.

    If the registry's helper cannot be used, this falls back to the credentials in config.json itself, or to none,
    which is enough for a public image. Otherwise the advice is empty.
    """
    config = cast(Any, auth).load_config()
    registry, _ = auth.resolve_repository_name(image)
    helper = config.get_credential_store(registry)
    if not helper:
        return config.resolve_authconfig(registry) or {}, ""

    program = _program(helper)
    if shutil.which(program):
        try:
            return config.resolve_authconfig(registry) or {}, ""
        except DockerException:
            problem, fix = "failed", f"check that `{program} list` works"
    else:
        problem, fix = "is not on PATH", "add the helper's folder to this server's PATH"

    without_helpers: Any = auth.AuthConfig({"auths": config.auths})
    advice = (
        f"Docker's config.json names the credential helper {program}, which {problem}. If the image needs a login, "
        f"{fix}, or run `docker pull {image}` yourself."
    )
    return without_helpers.resolve_authconfig(registry) or {}, advice


def _program(helper: str) -> str:
    return f"docker-credential-{helper}"
