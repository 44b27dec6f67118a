import base64
import json

from tests.support.suites import SOLVE, png


async def test_the_judges_input_is_stored_when_there_is_no_judge(studio):
    task = studio.task(rubric="Is it tidy?")
    draw = f"echo {base64.b64encode(png()).decode()} | base64 -d > chart.png"
    grade = await studio.grade(task, await studio.do(task, f"{SOLVE}; {draw}"))
    _, request = json.loads(studio.files(grade.records)["judge-input.json"])

    assert grade.status == "needs_judge"
    assert "Is it tidy?" in request["content"][0]["text"]
    assert request["content"][-1]["image_url"]["url"].startswith("data:image/png;base64,")
