from tests.support.harbor import load_harbor_task
from tests.support.suites import load_task

PROMPT = "Convert it with LibreOffice."


def test_only_a_task_without_an_image_is_warned_of_what_the_task_environment_lacks(tmp_path, blobs):
    [warning] = load_task(tmp_path / "markdown", blobs, prompt=PROMPT).warnings
    with_image = load_harbor_task(tmp_path / "harbor", blobs, files={"instruction.md": PROMPT})

    assert "soffice" in warning
    assert with_image.warnings == []
