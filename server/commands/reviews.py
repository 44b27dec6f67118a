"""Commands that judge a cell or correct its grade: `judge-request` and `review`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pawbench_mcp.server.commands.cells import show_cell
from pawbench_mcp.server.commands.terminal import AsJson, say, with_client
from pawbench_mcp.tasks.common.paths import user_path

if TYPE_CHECKING:
    from pawbench_mcp.server.client import Client, IllustratedJudgeRequest, Image

commands = typer.Typer()


@commands.command("judge-request")
def judge_request(
    cell_id: Annotated[str, typer.Argument(help="Leave out with --run.")] = "",
    run_id: Annotated[str, typer.Option("--run", help="Take this run's next unjudged cell.")] = "",
    images: Annotated[str, typer.Option(help="Save the request's images in this folder.")] = "",
) -> None:
    """Print the rubric and the evidence that the judge would get for a cell."""

    async def read(client: "Client") -> list["IllustratedJudgeRequest"]:
        pages = [await client.get_judge_request(cell_id, run_id)]
        while cursor := pages[-1].next_cursor:
            pages.append(await client.get_judge_request(pages[0].cell_id or "", cursor=cursor))
        return pages

    pages = with_client(read)
    if not pages[0].cell_id:
        say(pages[0].next)
        return

    say("".join(page.text for page in pages) + "\n")
    pictures: list[Image] = []
    for page in pages:
        pictures += page.images
    if images:
        _save_images(pictures, user_path(images))
    elif pictures:
        say(f"The request has {len(pictures)} images. --images FOLDER saves them.")
    say(f"Next: pawbench-mcp review {pages[0].cell_id} --judge TOTAL --note 'WHY'")


def _save_images(pictures: list["Image"], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, picture in enumerate(pictures, start=1):
        file = folder / f"image-{number}.{picture.media_type.rpartition('/')[2]}"
        file.write_bytes(picture.image)
        say(f"Image {number}: {file}")


@commands.command()
def review(
    cell_id: str,
    judge: Annotated[float | None, typer.Option(help="The judge's part, from 0 to 1.")] = None,
    score: Annotated[float | None, typer.Option(help="Override the whole score, from 0 to 1.")] = None,
    note: str = "",
    reviewer: Annotated[str, typer.Option(help="Your name.")] = "user",
    withdraw: Annotated[
        bool, typer.Option("--withdraw", help="End the override, or else the verdict.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Judge a cell, override its score, or add a note."""
    show_cell(
        with_client(lambda client: client.review_cell(cell_id, judge, score, note, reviewer, withdraw)),
        as_json,
    )
