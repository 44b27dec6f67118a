from pathlib import Path

import pytest

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.paths import user_path
from pawbench_mcp.tasks.sources import default_name, fetched

IMPOSSIBLE = {
    "unknown user": ("~results/suite", "no such user"),
    "NUL": ("suite\0one", "NUL"),
    "NUL in a user name": ("~a\0b/suite", "NUL"),
    "long name": ("missing/" + "é" * 150, "300 bytes"),
    "long path": ("a/" * 3000, "shorter path"),
    "lone surrogate": ("suite\ud83d", "not valid Unicode"),
    "empty": (" '' ", "empty"),
}


def test_a_pasted_path_is_unquoted_expanded_and_made_absolute():
    assert user_path(' "~/my suite" ') == Path.home() / "my suite"
    assert user_path("./~results/suite") == Path.cwd() / "~results" / "suite"
    assert user_path("a" * 255).name == "a" * 255


@pytest.mark.parametrize(("text", "cause"), IMPOSSIBLE.values(), ids=IMPOSSIBLE)
def test_an_impossible_path_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        user_path(text)
    with pytest.raises(InputError, match=cause):
        default_name(text)
    with pytest.raises(InputError, match=cause), fetched(text):
        pass


def test_a_link_to_itself_is_refused_as_a_source(tmp_path):
    (tmp_path / "loop").symlink_to("loop")

    with pytest.raises(InputError, match="nothing at"), fetched(str(tmp_path / "loop")):
        pass


@pytest.mark.parametrize("url", ["file:///a\0b.git", "http://127.0.0.1:1/a%00b.zip#sha256=00"])
def test_a_url_with_a_nul_is_refused(url):
    with pytest.raises(InputError, match="NUL"), fetched(url):
        pass
