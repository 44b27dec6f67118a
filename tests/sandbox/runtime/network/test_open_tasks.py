"""What an open task reaches. Every server is the tests' own, in namespaces with no route out."""

import base64
import io
import json
import shutil
import ssl
import subprocess
import sys
import zipfile
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest

from pawbench_mcp.sandbox.harnesses.choice import choose_harness, toolkit_of
from pawbench_mcp.sandbox.runtime.containers import RUNTIME
from pawbench_mcp.sandbox.runtime.network import connecting
from pawbench_mcp.sandbox.runtime.network.router import InternetRouter
from pawbench_mcp.sandbox.runtime.toolkit import Toolkit
from pawbench_mcp.tasks.model.hosts import ANY_HOST
from tests.support.harbor import load_harbor_task, reward_if
from tests.support.internet import LAN, OTHER_PUBLIC, OWN_LAN, OWN_PUBLIC, PUBLIC, VPN, Site
from tests.support.marks import on, on_both_isolating
from tests.support.model import Say, shell, turns, use

pytestmark = [pytest.mark.slow, pytest.mark.offline]

OPEN = {"labels": {"environment": "open"}}
NODE = Toolkit(name="node", version="1", conda=("nodejs=22",), steps=())
CURL = "curl --silent --fail --location --max-time 20"


@pytest.fixture
def open_sandbox(sandboxes, internet):
    """Start a sandbox as an open task's. Keywords change the settings."""

    @asynccontextmanager
    async def start(toolkits=(), **changes):
        settings = sandboxes.settings.model_copy(update=changes)
        async with (
            sandboxes.open(
                await sandboxes.environment("stock"),
                seconds=300,
                network=sandboxes.open_network,
                toolkits=toolkits,
            ) as sandbox,
            connecting.connect_network(sandbox, InternetRouter(ANY_HOST, settings)) as network,
        ):
            yield sandbox, network

    return start


@pytest.fixture
async def node(sandboxes):
    return await sandboxes.installed(NODE)


async def fetched(sandbox, *urls):
    return [(await sandbox.run(f"{CURL} {url} || echo -n failed")).text for url in urls]


def with_certificate(folder):
    """A TLS context for site.example, and its certificate."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=site.example"
    extension = ["-addext", "subjectAltName=DNS:site.example"]
    subprocess.run(["openssl", *request.split(), *extension, "-keyout", key, "-out", certificate], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context, certificate.read_text()


@on_both_isolating
async def test_curl_python_and_node_reach_a_public_site_with_no_proxy_variable(
    open_sandbox, internet, node, tmp_path
):
    context, certificate = with_certificate(tmp_path)
    internet.serve(PUBLIC, port=443, tls=context)
    script = f"""
        env | grep -i proxy
        {CURL} http://site.example/curl; {CURL} http://{PUBLIC}/address; {CURL} http://vpn.example/
        {CURL} --cacert site.pem https://site.example/
        python3 -c 'from urllib.request import *; print(urlopen("http://site.example/python").read().decode())'
        {node.prefix}/bin/node -e 'fetch("http://site.example/node").then(r => r.text()).then(console.log)'
        {CURL} http://site.example/zeros/30000000 | wc -c
        getent hosts site.example | cut -d' ' -f1; getent hosts no-such.example
        grep -E '^Cap(Eff|Bnd)' /proc/self/status | while read -r _ bits; do echo $((0x$bits >> 12 & 1)); done
    """
    async with open_sandbox([node]) as (sandbox, network):
        await sandbox.write("site.pem", certificate)
        ran = await sandbox.run(script)

    can_change_the_network = ["0", "0"]
    assert ran.text.split() == ["reached" * 5, "reached", "30000000", PUBLIC, *can_change_the_network]
    assert internet.site.visits == ["/curl", "/address", "/python", "/node", "/zeros/30000000"]
    assert network.take_warnings() == []


@on_both_isolating
async def test_an_open_task_reaches_nothing_private_and_its_cell_names_what_was_refused(
    cell_runner, internet
):
    refused = [
        f"http://{LAN}/",
        "http://nas.example/",
        f"http://{OWN_LAN}:8080/",
        f"http://{OWN_PUBLIC}:8080/",
        "http://rebound.example:8080/",
        "http://host.docker.internal:8080/",
        f"http://{VPN}/",
    ]
    others = ["http://127.0.0.1:8080/", f"http://site.example/redirect/http://{LAN}/", "http://site.example/"]
    script = "\n".join(f"{{ {CURL} {url} || echo -n failed; echo; }} >> seen" for url in [*refused, *others])
    episode = await cell_runner.do(cell_runner.task(**OPEN), script)

    assert cell_runner.files(episode.workspace)["seen"].split() == [b"failed"] * 9 + [b"reached"]
    assert internet.lan.visits + internet.own.visits + internet.vpn.visits == []
    [warning] = episode.warnings
    assert all(url.split("/")[2].partition(":")[0] in warning for url in refused)
    assert "PAWBENCH_PRIVATE_HOSTS" in warning


@on("isolated")
async def test_a_name_whose_answer_changes_leads_nowhere_private(open_sandbox, internet):
    async with open_sandbox() as (sandbox, network):
        before = await fetched(sandbox, "http://site.example/", "http://vpn.example/")
        stand_in = (await sandbox.run("getent hosts vpn.example")).text.split()[0]
        internet.point({"site.example": LAN, "vpn.example": LAN})
        after = await fetched(sandbox, "http://site.example/", f"http://{stand_in}/")

    assert (before, after, internet.lan.visits) == (["reached"] * 2, ["failed"] * 2, [])
    assert "site.example, vpn.example" in network.take_warnings()[0]


@on("isolated")
async def test_private_hosts_opens_just_what_it_names(open_sandbox, internet):
    internet.serve("127.0.0.1", port=8081, is_own=True)
    opened = ["http://nas.example/", "http://host.docker.internal:8080/", f"http://{OWN_LAN}:8080/"]
    others = ["http://host.docker.internal:8081/", "http://rebound.example:8080/", f"http://{LAN}/"]
    async with open_sandbox(private_hosts=("nas.example", "host.docker.internal:8080", OWN_LAN)) as (
        sandbox,
        _,
    ):
        assert await fetched(sandbox, *opened, *others) == ["reached"] * 3 + ["failed"] * 3


@on_both_isolating
async def test_where_traffic_cannot_be_redirected_proxy_variables_lead_to_the_same_rules(
    open_sandbox, sandboxes, internet, monkeypatch
):
    assert await sandboxes.describe_network() == "The public internet, through the worker."
    monkeypatch.setattr(connecting, "REDIRECT", "raise SystemExit('This kernel has no nftables.')")
    async with open_sandbox() as (sandbox, network):
        reached = await fetched(sandbox, "http://site.example/", "--proxytunnel http://site.example/")
        refused = await fetched(
            sandbox, "http://nas.example/", f"--proxytunnel http://{LAN}/", f"--noproxy '*' http://{PUBLIC}/"
        )

    assert (reached, refused, internet.lan.visits) == (["reached"] * 2, ["failed"] * 3, [])
    assert "no nftables" in network.take_warnings()[-1]
    assert "proxy variables" in await sandboxes.describe_network()


@on("bubblewrap")
async def test_the_hosts_network_is_an_explicit_choice_and_never_reaches_a_closed_task(cell_runner, internet):
    sandboxes, script = (
        cell_runner.resources.sandboxes,
        f"{CURL} http://127.0.0.1:8080/; {CURL} http://{PUBLIC}/",
    )
    answers = {}
    for choice in ("", "host", "none"):
        sandboxes.backend.settings = sandboxes.settings.model_copy(update={"task_network": choice})
        episodes = [await cell_runner.do(cell_runner.task(**labels), script) for labels in (OPEN, {})]
        answers[choice] = [cell_runner.trace(episode).answer for episode in episodes]

    assert answers == {"": ["reached", ""], "host": ["reached" * 2, ""], "none": ["", ""]}


class CompanyProxy(Site):
    """It answers for every site itself, and like Squid it allows no tunnel to port 80."""

    def do_GET(self):
        self.server.logins.append(self.headers["proxy-authorization"])
        super().do_GET()

    def do_CONNECT(self):
        self.server.visits.append(f"CONNECT {self.path}")
        self.server.logins.append(self.headers["proxy-authorization"])
        self.send_response(403 if self.path.endswith(":80") else 200)
        self.end_headers()
        self.close_connection = False


@on("isolated")
async def test_the_worker_uses_the_companys_proxy_and_the_agent_never_sees_its_password(
    open_sandbox, internet
):
    proxy = internet.serve(LAN, port=3128, handler=CompanyProxy)
    proxy.logins = []
    url = f"http://me:made%40up@{LAN}:3128"
    downloads = {"http_proxy": url, "HTTPS_PROXY": url, "no_proxy": "other.example"}
    public = ["http://unknown-here.example/a", "http://site.example:8000/b", "http://other.example/c"]
    async with open_sandbox(downloads=downloads) as (sandbox, _):
        reached = await fetched(sandbox, *public)
        refused = await fetched(sandbox, "http://nas.example/", f"http://{LAN}:3128/", "http://wiki.corp/")
        variables = await sandbox.run("env")

    assert (reached, refused) == (["reached"] * 3, ["failed"] * 3)
    assert proxy.visits == ["http://unknown-here.example/a", "CONNECT site.example:8000", "/b"]
    assert proxy.logins[:2] == [f"Basic {base64.b64encode(b'me:made@up').decode()}"] * 2
    assert (internet.other.visits, "made" in variables.text) == (["/c"], False)


@on("isolated")
async def test_a_stalled_download_holds_up_no_model_call(cell_runner, model, internet):
    stall = (
        "import socket, time; s = socket.create_connection(('site.example', 80)); "
        "s.sendall(b'GET /zeros/500000000 HTTP/1.0\\r\\n\\r\\n'); time.sleep(300)"
    )
    model.agent = turns(
        shell(f'python3 -c "{stall}" > /dev/null 2>&1 & sleep 3'), shell("echo 42 > answer.txt")
    )
    episode = await cell_runner.play(cell_runner.task(**OPEN), seconds=60)

    assert internet.site.visits == ["/zeros/500000000"]
    assert (episode.ended_by, cell_runner.files(episode.workspace)["answer.txt"]) == ("finished", b"42\n")


@on("bubblewrap")
async def test_git_and_chromium_work_too(open_sandbox, internet, tmp_path):
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed.")
    commit = "git -c user.name=a -c user.email=a@example.com commit -qm first --allow-empty"
    subprocess.run(
        f"git init -q origin && cd origin && {commit} && git update-server-info", shell=True, cwd=tmp_path
    )
    for file in (tmp_path / "origin/.git").rglob("*"):
        with suppress(IsADirectoryError):
            internet.site.pages[f"/repo/{file.relative_to(tmp_path / 'origin/.git')}"] = file.read_bytes()
    internet.site.pages["/repo/info/refs?service=git-upload-pack"] = internet.site.pages["/repo/info/refs"]
    internet.site.pages["/page"] = b"<script>document.write('online=' + navigator.onLine)</script>"
    chromium = "chromium --headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom"

    async with open_sandbox() as (sandbox, _):
        cloned = await sandbox.run("git clone -q http://site.example/repo && git -C repo log --format=%s")
        page = await sandbox.run(f"{chromium} http://site.example/page", seconds=120)

    assert cloned.stdout == b"first\n", cloned.text
    assert b"online=true" in page.stdout, page.text


AS_ORDINARY_USER = """
import ctypes, os, pathlib, sys, anyio
import anyio._backends._asyncio, anyio.from_thread, encodings.idna
from pawbench_mcp.sandbox.runtime.backends import bubblewrap
from pawbench_mcp.sandbox.runtime.backends.base import SandboxSettings
from pawbench_mcp.sandbox.runtime.network.connecting import connect_network
from pawbench_mcp.sandbox.runtime.network.router import InternetRouter
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes

async def main():
    sandboxes = Sandboxes("bubblewrap", SandboxSettings(cache=pathlib.Path("/nonexistent")), None)
    async with (
        sandboxes.open(await sandboxes.environment("stock"), seconds=60, network=sandboxes.open_network) as sandbox,
        connect_network(sandbox, InternetRouter(("*",), sandboxes.settings)) as network,
    ):
        print(os.getuid(), (await sandbox.run(sys.argv[1])).text, network.why_not_redirected)

os.setgroups([]); os.setgid(65534); os.setuid(65534)
ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)  # Dumpable again, as a process that the user started is.
anyio.run(main)
"""


@on("bubblewrap")
def test_a_user_who_is_not_root_has_the_same_path(backend, internet):
    closed = [folder for folder in Path(sys.base_prefix).parents if not folder.stat().st_mode & 1]
    for (
        folder
    ) in closed:  # In this mount namespace alone, let every user into a Python in root's home folder.
        opened = f"mount --bind {sys.base_prefix} /mnt && mount -t tmpfs -o mode=755 none {folder}"
        subprocess.run(
            f"{opened} && mkdir -p {sys.base_prefix} && mount --bind /mnt {sys.base_prefix}", shell=True
        )
    script = f"{CURL} http://site.example/; {CURL} http://nas.example/"
    done = subprocess.run([sys.executable, "-c", AS_ORDINARY_USER, script], capture_output=True, text=True)

    assert done.stdout.split() == ["65534", "reached"], done.stderr


@pytest.fixture
async def opencode(sandboxes, blobs):
    await sandboxes.installed(toolkit_of(choose_harness("opencode", {}, blobs), blobs))


@on_both_isolating
async def test_a_real_harness_fetches_a_page_with_its_own_tool(cell_runner, model, internet, opencode):
    internet.site.pages["/prices"] = b"<p>A kettle costs 31 euros.</p>"
    model.agent = turns(use("webfetch", url="http://site.example/prices", format="text"), Say("Done."))
    episode = await cell_runner.play(cell_runner.task(**OPEN), "opencode")

    results = [step.text for step in cell_runner.trace(episode).steps if step.role == "tool"]
    assert "A kettle costs 31 euros." in results[0], cell_runner.log(episode)


@pytest.fixture
async def runtime(sandboxes):
    await sandboxes.installed(RUNTIME)


def wheel():
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("kettle.py", "PRICE = 31")
        archive.writestr("kettle-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: kettle\nVersion: 1\n")
        archive.writestr(
            "kettle-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr("kettle-1.dist-info/RECORD", "")
    return packed.getvalue()


@on("docker")
async def test_a_verifier_installs_a_package_and_dockers_proxy_settings_reach_no_container(
    cell_runner, internet, runtime, blobs, tmp_path, monkeypatch
):
    proxies = {"default": {"httpProxy": f"http://me:made-up-password@{LAN}:3128"}}
    internet.site.pages["/simple/kettle/"] = b'<a href="/kettle-1-py3-none-any.whl">kettle</a>'
    internet.site.pages["/kettle-1-py3-none-any.whl"] = wheel()
    install = (
        "python3 -m pip install --target . --index-url http://site.example/simple --trusted-host site.example"
    )
    test = reward_if(f"{install} kettle >&2 && python3 -c 'import kettle'")
    task = load_harbor_task(tmp_path / "suite", blobs, test=test, solve="env > seen")
    await cell_runner.resources.sandboxes.own_image(task.container)
    (tmp_path / "config.json").write_text(json.dumps({"proxies": proxies}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    del cell_runner.resources.sandboxes.backend._api
    episode = await cell_runner.play(task, "oracle")

    assert (await cell_runner.grade(task, episode)).score == 1
    assert b"proxy" not in cell_runner.files(episode.workspace)["seen"].lower()


@on("docker")
async def test_the_agent_and_the_verifier_each_reach_only_their_own_hosts(
    cell_runner, internet, runtime, blobs, tmp_path
):
    toml = f"""
agent = {{network_mode = "allowlist", allowed_hosts = ["site.example", "nas.example", "{LAN}"]}}
verifier = {{network_mode = "allowlist", allowed_hosts = ["{OTHER_PUBLIC}/32"]}}
"""
    hosts = [PUBLIC, "site.example", "other.example", OTHER_PUBLIC, "nas.example", LAN]
    solve = "\n".join(f"{{ {CURL} http://{host}/ || echo -n failed; echo; }} >> seen" for host in hosts)
    test = reward_if(f"{CURL} http://other.example/tests >&2 && ! {CURL} http://{PUBLIC}/")
    task = load_harbor_task(tmp_path / "suite", blobs, toml=toml, solve=solve, test=test)
    episode = await cell_runner.play(task, "oracle")
    grade = await cell_runner.grade(task, episode)

    assert cell_runner.files(episode.workspace)["seen"].split() == [b"failed", b"reached", *[b"failed"] * 4]
    assert (internet.site.visits, internet.other.visits, internet.lan.visits) == (["/"], ["/tests"], [])
    unlisted, private = episode.warnings
    assert f"refused connections to {PUBLIC}, other.example, {OTHER_PUBLIC}." in unlisted
    assert f"nas.example, {LAN} were refused" in private
    assert (grade.score, grade.warnings) == (
        1,
        (f"The task's network rules refused connections to {PUBLIC}.",),
    )


@on("docker")
async def test_each_step_has_its_own_list_which_holds_for_services_too(
    cell_runner, internet, runtime, blobs, tmp_path
):
    toml = """
environment = {network_mode = "allowlist", allowed_hosts = ["site.example"]}
steps = [{name = "a"}, {name = "b", agent.network_mode = "no-network"}]
"""
    fetch = f"{{ {CURL} http://site.example/ || echo -n failed; echo; }} >> seen"
    service = f"sh -c '{CURL} http://site.example/service http://other.example/; python3 -m http.server 8001'"
    files = {
        "steps/a/instruction.md": "A.",
        "steps/b/instruction.md": "B.",
        "steps/b/workdir/setup.sh": fetch,
        "environment/docker-compose.yaml": f"services:\n  web:\n    build: .\n    command: {service}",
    }
    task = load_harbor_task(tmp_path / "suite", blobs, toml=toml, solve=fetch, files=files)
    episode = await cell_runner.play(task, "oracle")

    assert cell_runner.files(episode.workspace)["seen"].split() == [b"reached", b"reached", b"failed"]
    assert (internet.site.visits[0], internet.other.visits) == ("/service", [])
