"""A router for a simulated web. It opens no socket and asks no resolver, so nothing can leave the machine."""

import json
import ssl
import tempfile
from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import anyio
from anyio.abc import ObjectStream
from anyio.streams.stapled import StapledObjectStream
from anyio.streams.tls import TLSStream
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

from pawbench_mcp.sandbox.runtime.http import Answer, serve_http
from pawbench_mcp.sandbox.runtime.network.router import (
    STAND_INS,
    Connection,
    Router,
    UnreachableError,
)
from pawbench_mcp.sandbox.runtime.sandbox import Sandbox
from pawbench_mcp.tasks.common.concurrency import background
from pawbench_mcp.tasks.model.failure import SandboxError

SCHEMES = {80: "http", 443: "https"}

_TRUST_VARIABLES = (
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
)
# Chromium and Chrome take no variable, but a policy in /etc. An image's user may be unable to write that.
_TRUST = """
mkdir -p "$0" && cat > "$0/ca.pem" && echo "ca_certificate=$0/ca.pem" > "$0/wgetrc" || exit
for browser in chromium opt/chrome opt/chrome_for_testing; do
    mkdir -p "/etc/$browser/policies/managed" && echo "$1" > "/etc/$browser/policies/managed/web.json"
done
true
"""
_CLIENT_GONE = (ssl.SSLError, anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.EndOfStream)


class SimulatedRouter(Router):
    """Gives each host an address that looks public, and answers the connections to it in this process."""

    def __init__(self, hosts: Sequence[str], answer: Answer) -> None:
        """Make a certificate for the hosts. Does blocking I/O."""
        super().__init__()
        self._addresses = {host: str(STAND_INS[number]) for number, host in enumerate(hosts, start=1)}
        self._hosts = {address: host for host, address in self._addresses.items()}
        self._answer = answer
        self._authority, self._tls = _certify(hosts)

    async def prepare(self, sandbox: Sandbox) -> dict[str, str]:
        """Make the sandbox's programs trust the sites."""
        folder = f"{sandbox.scratch}/.certificates"
        policy = json.dumps({"CACertificates": ["".join(self._authority.decode().splitlines()[1:-1])]})
        done = await sandbox.run(["bash", "-c", _TRUST, folder, policy], stdin=self._authority)
        if done.exit_code:
            raise SandboxError(f"The simulated web's certificate could not be installed: {done.text}")
        return dict.fromkeys(_TRUST_VARIABLES, f"{folder}/ca.pem") | {"WGETRC": f"{folder}/wgetrc"}

    async def look_up(self, name: str) -> list[str]:
        if name not in self._addresses:
            raise self._refusal(name, is_private=False)
        return [self._addresses[name]]

    @asynccontextmanager
    async def connect(self, host: str, port: int) -> AsyncGenerator[Connection]:
        host = self._hosts.get(host, host)
        [address] = await self.look_up(host)
        if port not in SCHEMES:
            raise UnreachableError(f"{host} does not answer on port {port}.")

        to_server, from_client = anyio.create_memory_object_stream[bytes](1)
        to_client, from_server = anyio.create_memory_object_stream[bytes](1)
        async with (
            StapledObjectStream(to_server, from_server) as client_end,
            StapledObjectStream(to_client, from_client) as server_end,
            background() as tasks,
        ):
            tasks.start_soon(self._serve, server_end, host, SCHEMES[port])
            yield Connection(client_end, host, address)

    async def _serve(self, stream: ObjectStream[bytes], host: str, scheme: str) -> None:
        async with stream:
            with suppress(*_CLIENT_GONE):
                client = Connection(stream, host, "")
                if scheme == "https":
                    client.stream = await TLSStream.wrap(
                        stream, server_side=True, ssl_context=self._tls, standard_compatible=False
                    )
                await serve_http(partial(self._answer, f"{scheme}://{host}"), client)


def _certify(hosts: Sequence[str]) -> tuple[bytes, ssl.SSLContext]:
    """Return the certificate of a new authority, and a server's context that it has certified for the hosts.

    The authority's key signs these two certificates, and is never written anywhere.
    """
    authority_key, server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer = x509.Name.from_rfc4514_string("CN=Simulated web authority")
    now = datetime.now(UTC)

    def certificate(
        subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> bytes:
        builder = x509.CertificateBuilder(
            issuer_name=issuer,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=7),  # A virtual machine's clock may lag.
            not_valid_after=now + timedelta(days=30),
        )
        identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()),
        )
        for extension in (*extensions, *identifiers):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(authority_key, hashes.SHA256()).public_bytes(Encoding.PEM)

    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
    authority = certificate(issuer, authority_key, x509.BasicConstraints(True, 0), signs_certificates)
    server = certificate(
        x509.Name.from_rfc4514_string("CN=Simulated web"),
        server_key,
        x509.SubjectAlternativeName(map(x509.DNSName, hosts)),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
    )

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile(buffering=0) as file:  # `ssl` reads a server's key only from a file.
        file.write(server + server_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        context.load_cert_chain(file.name)
    return authority, context
