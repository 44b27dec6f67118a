import json

import pytest

from pawbench_mcp.tasks.dockerfiles import for_classic_builder, foreign_platforms, needs_buildkit


def lowered(dockerfile, **arguments):
    return for_classic_builder(dockerfile, arguments, lambda name: f"<{name}>").splitlines()


def test_images_are_replaced_and_stages_are_not():
    dockerfile = """\
ARG VERSION=22.04
from --platform=linux/amd64 ubuntu:${VERSION} AS Tools
FROM tools
COPY --from=tools /a /a
COPY --link --from=uv:1 /uv /bin/
FROM scratch
"""

    assert lowered(dockerfile, VERSION="24.04")[1:] == [
        "FROM <ubuntu:24.04> AS Tools",
        "FROM tools",
        "COPY --from=tools /a /a",
        "COPY --from=<uv:1> /uv /bin/",
        "FROM scratch",
    ]


def test_the_word_from_inside_a_command_is_left_alone():
    dockerfile = (
        'FROM a\nRUN sqlite3 db "SELECT 1 \\\n# why\nFROM sums"\nRUN echo "1 <<EOF 2" $((1 << n))\nUSER b'
    )

    assert lowered(dockerfile)[1:] == [
        'RUN sqlite3 db "SELECT 1 FROM sums"',
        'RUN echo "1 <<EOF 2" $((1 << n))',
        "USER b",
    ]


def test_here_documents_become_scripts_for_the_chosen_shell():
    dockerfile = (
        'FROM a\nRUN <<EOF\n# kept\nFROM b\nEOF\nSHELL ["bash", "-c"]\nRUN python3 - <<\'PY\'\nprint(1)\nPY\n'
    )
    _, whole, _, fed = lowered(dockerfile)

    assert json.loads(whole.removeprefix("RUN ")) == ["/bin/sh", "-c", "# kept\nFROM b\n"]
    assert json.loads(fed.removeprefix("RUN ")) == ["bash", "-c", "python3 - <<'PY'\nprint(1)\nPY\n"]
    assert needs_buildkit(dockerfile) == []


def test_a_cache_mount_is_dropped_and_the_rest_of_buildkit_is_named():
    cached = "FROM a\nRUN --mount=type=cache,target=/root/.cache pip install x"

    assert (lowered(cached)[1], needs_buildkit(cached)) == ("RUN pip install x", [])
    assert needs_buildkit("FROM a\nCOPY --parents a b\nCOPY <<EOF /a\ntext\nEOF\n") == [
        "COPY --parents",
        "COPY with that kind of here-document",
    ]


def test_the_destination_of_several_sources_is_marked_as_a_folder():
    dockerfile = 'FROM a\nCOPY b c .\nADD ["b c", "d", "/app"]\nCOPY *.py .\nCOPY b /renamed'

    assert lowered(dockerfile)[1:] == [
        "COPY b c ./",
        'ADD ["b c", "d", "/app/"]',
        "COPY *.py ./",
        "COPY b /renamed",
    ]


def test_arguments_may_share_a_line_and_name_each_other():
    assert (
        lowered('ARG NAME=python V="3.11"\nARG BASE=${NAME}:$V-slim\nFROM $BASE')[2]
        == "FROM <python:3.11-slim>"
    )


def test_no_instruction_is_lost_or_made_up():
    dockerfile = "FROM a\nRUN cat << 'EOF' > b\nUSER c\nEOF\nRUN echo $(( 1 << n ))\nRUN last \\\n"

    assert lowered(dockerfile)[2:] == ["RUN echo $(( 1 << n ))", "RUN last "]


FOR_EACH = "FROM --platform=linux/amd64 a AS on-amd64\nFROM --platform=linux/arm64 a AS on-arm64\n"


@pytest.mark.parametrize(
    ("dockerfile", "target", "foreign"),
    [
        ("FROM --platform=linux/amd64 a", "", ["amd64"]),
        ("ARG ON=linux/x86_64\nFROM --platform=${ON} a", "", ["amd64"]),
        ("FROM --platform=linux/arm64/v8 a", "", []),
        ("FROM --platform=$BUILDPLATFORM a", "", []),
        ("FROM a", "", []),
        (FOR_EACH + "FROM on-${BUILDARCH}", "", []),
        (FOR_EACH + "FROM ON-amd64", "", ["amd64"]),
        (FOR_EACH + "FROM a\nCOPY --from=0 /a /a", "", ["amd64"]),
        (FOR_EACH + "FROM a\nCOPY --from=on-arm64 /a /a", "", []),
        (FOR_EACH, "on-amd64", ["amd64"]),
    ],
)
def test_a_platform_counts_only_in_a_stage_that_the_image_is_made_from(dockerfile, target, foreign):
    on_arm = {"BUILDARCH": "arm64", "BUILDPLATFORM": "linux/arm64"}

    assert foreign_platforms(dockerfile, on_arm, target) == foreign
