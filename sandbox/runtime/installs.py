"""Installing a toolkit. The host fetches the runtime; the package's own code runs only in the sandbox."""

import logging
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from anyio import to_thread

from pawbench_mcp.sandbox.runtime.backends.base import Progress, SandboxSettings
from pawbench_mcp.sandbox.runtime.environment import download_advice
from pawbench_mcp.sandbox.runtime.sandbox import Sandbox, exit_code
from pawbench_mcp.sandbox.runtime.toolkit import Toolkit
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.common.paths import guest_source
from pawbench_mcp.tasks.model.failure import BuildError, SandboxError
from pawbench_mcp.tasks.model.masking import Secrets

LOG_BYTES = 2000

# What a sandbox's system is assumed to have: the glibc of Debian 10 and RHEL 8, or macOS 13.
_VIRTUAL_PACKAGES = {
    "linux": {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"},
    "osx": {"__unix": "0", "__osx": "13.5"},
}

logger = logging.getLogger(__name__)


async def install(
    toolkit: Toolkit,
    sandbox: Sandbox,
    prefix: str,
    platform: str,
    settings: SandboxSettings,
    downloads: Mapping[str, str],
    progress: Progress,
) -> None:
    """Unpack the toolkit's runtime at `prefix`, and run its steps. Raises SandboxError, or BuildError for a setup."""
    if toolkit.conda:
        logger.info("Fetching the runtime of %s from conda-forge", toolkit)
        progress(f"Installing {toolkit}: fetching {', '.join(toolkit.conda)}")
        with tempfile.TemporaryFile(dir=settings.cache) as runtime:
            await _fetch_runtime(toolkit, prefix, platform, settings.cache, runtime)
            await sandbox.unpack(runtime, prefix)

    await sandbox.put(toolkit.files)
    for name, text in toolkit.texts.items():
        await sandbox.write(name, text)

    env = {"PREFIX": prefix, "UV_NO_CACHE": "1", "UV_LINK_MODE": "copy", **downloads}
    if settings.ca_bundle:
        bundle = f"{sandbox.scratch}/ca-bundle.crt"
        await sandbox.write(bundle, settings.ca_bundle.read_bytes())
        env |= {"SSL_CERT_FILE": bundle, "NODE_EXTRA_CA_CERTS": bundle, "PIP_CERT": bundle}

    secrets = Secrets(settings.secrets)
    for number, step in enumerate(toolkit.steps, start=1):
        logger.info("Installing %s: step %d of %d", toolkit, number, len(toolkit.steps))
        progress(f"Installing {toolkit}" if toolkit.setup_in else f"Installing {toolkit}: {step}")
        log = b""
        async with sandbox.spawn(f'PATH="$PREFIX/bin:$PATH"; {step}', env=env, merge=True) as process:
            await process.send_eof()
            while chunk := await process.receive():
                log = (log + chunk)[-LOG_BYTES:]
                whole_lines = log.rpartition(b"\n")[0].strip()
                if last_line := secrets.mask(whole_lines.rpartition(b"\n")[-1]):
                    progress(f"Installing {toolkit}: {last_line.decode(errors='replace')}")

        if code := exit_code(process):
            advice = download_advice(settings.downloads)
            text = secrets.mask(log).decode(errors="replace")
            if toolkit.setup_in:
                raise BuildError(f"The task's setup exited with {code}. {advice} Its log ends:\n{text}", text)
            raise SandboxError(
                f"{toolkit} could not be installed. Check the version. {advice} The log ends:\n{text}"
            )


async def list_packages(sandbox: Sandbox, prefix: str) -> bytes:
    """List the packages of an installation, one a line, each with its version."""
    command = [sandbox.python, "-I", "-c", guest_source(__file__, "list_packages.py"), prefix]
    listed = await sandbox.run(command, most_bytes=16 * MEGABYTE)
    if listed.exit_code:
        raise SandboxError(f"The packages in {prefix} could not be listed: {listed.text[-LOG_BYTES:]}")
    return listed.stdout


async def _fetch_runtime(
    toolkit: Toolkit, prefix: str, platform: str, cache: Path, tarball: IO[bytes]
) -> None:
    """Write a tar of the conda packages, linked as if they were installed at `prefix`."""
    import rattler

    conda: Any = rattler
    system = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in _VIRTUAL_PACKAGES[platform.partition("-")[0]].items()
    ]

    with tempfile.TemporaryDirectory(dir=cache) as folder:
        try:
            packages = await conda.solve(
                ["conda-forge"],
                toolkit.conda,
                gateway=rattler.Gateway(cache_dir=cache / "conda"),
                platforms=[platform, "noarch"],
                virtual_packages=system,
            )
            await conda.install(
                packages,
                folder,
                cache_dir=cache / "conda" / "packages",
                platform=conda.Subdir(platform),
                alternative_target_prefix=prefix,
                show_progress=False,
            )
        except Exception as error:  # rattler's errors have no common base.
            message = (
                f"The runtime of {toolkit} could not be fetched from conda-forge. Check the network. {error}"
            )
            raise SandboxError(message) from error

        await to_thread.run_sync(_archive, folder, tarball)


def _archive(folder: str, tarball: IO[bytes]) -> None:
    def owned_by_root(info: tarfile.TarInfo) -> tarfile.TarInfo:
        info.uid, info.gid, info.uname, info.gname = 0, 0, "", ""
        return info

    with tarfile.open(fileobj=tarball, mode="w") as archive:
        for entry in Path(folder).iterdir():
            archive.add(entry, entry.name, filter=owned_by_root)
