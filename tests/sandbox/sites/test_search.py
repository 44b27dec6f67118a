"""The search engine of a simulated web."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pawbench_mcp.sandbox.runtime.http import Request
from pawbench_mcp.sandbox.sites.search import SearchEngine
from pawbench_mcp.store.blobs import BlobFolder
from pawbench_mcp.tasks.model.files import file_entry
from pawbench_mcp.tasks.model.web import SEARCH_HOST, TAVILY_HOST, Web
from tests.support.sites import page

FILES = {
    "boats.example/index.html": page("Ferry times", "<p>The ferries leave at <b>no</b>on.</p><p>Daily</p>"),
    "boats.example/old news.html": page(
        "News", "<p>A ferry was late. Café closed.</p><script>kayak</script><nav><a>kayak</a></nav>"
    ),
    "blog.boats.example/notes.txt": "Times of the bus, and of one ferry.",
    "hidden.example/index.html": page("Ferry", head='<meta name="ROBOTS" content="NoIndex, follow">'),
    "tea.example/index.html": page("茶叶价格", "<p>今天的龙井茶叶很贵。</p>"),
    "other.example/ko": "가격은 ประเทศไทย",
    "markup.example/index.html": page("&lt;script&gt;alert(1)&lt;/script&gt; trick"),
    "markup.example/ferry.png": "ferry",
}


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    blobs = BlobFolder(tmp_path_factory.mktemp("blobs"))
    return SearchEngine(
        Web(files={path: file_entry(blobs, text.encode()) for path, text in FILES.items()}), blobs
    )


HOME, NEWS, NOTES = "boats.example/", "boats.example/old%20news.html", "blog.boats.example/notes.txt"


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("when are the Ferry times?", [HOME, NOTES, NEWS]),
        ("noon", [HOME]),
        ("daily", [HOME]),
        ("cafe", [NEWS]),
        ('"ferry was late"', [NEWS]),
        ('"late ferry"', []),
        ("ferry site:https://blog.boats.example/", [NOTES]),
        ("bus site:boats.example", [NOTES]),
        ("bus site:oats.example", []),
        ("龙井多少钱", ["tea.example/"]),
        ("가격", ["other.example/ko"]),
        ("ประเทศ", ["other.example/ko"]),
        ("site:tea.example", ["tea.example/"]),
        ("kayak", []),
        ("noon NOT daily", [HOME]),
        ("* ( ) ^", []),
    ],
)
def test_a_query_finds_pages_by_their_visible_words(engine, query, found):
    assert [hit.url.removeprefix("https://") for hit in engine.search(query, 10)] == found


def test_an_excerpt_is_the_pages_own_text(engine):
    [hit] = engine.search("龙井", 10)
    assert (hit.title, hit.content) == ("茶叶价格", "茶叶价格 今天的龙井茶叶很贵。")


@given(st.text(st.sampled_from("ab\"*:()^-+ {},茶ั\0\\'") | st.characters(codec="utf-8"), max_size=30))
def test_no_query_is_an_error(engine, query):
    assert len(engine.search(query, 2)) <= 2


async def test_the_page_shows_a_query_and_a_title_as_text(engine):
    response = await engine.answer(SEARCH_HOST, Request("GET", "/search", 'q=trick+"><script>', {}, b""))
    assert b"<script>" not in response.body
    assert b'<a href="https://markup.example/">&lt;script&gt;alert(1)' in response.body


async def test_tavilys_protocol_gives_the_best_pages_and_refuses_a_bad_request(engine):
    async def ask(body):
        return await engine.answer(TAVILY_HOST, Request("POST", "/search", "", {}, body))

    results = json.loads((await ask(b'{"query": "ferry times \\ud800", "max_results": 2}')).body)["results"]
    assert [result["url"] for result in results] == [f"https://{HOME}", f"https://{NOTES}"]
    assert set(results[0]) == {"title", "url", "content", "score"}
    for body in (b"", b"[]", b'{"query": 1}', b'{"query": "a", "max_results": "many"}'):
        assert (await ask(body)).status == 400
