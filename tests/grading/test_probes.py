import pytest

from pawbench_mcp.grading.audit.probing import output_paths
from pawbench_mcp.tasks.model.files import Entry


@pytest.mark.parametrize(
    ("prompt", "checks", "paths"),
    [
        ("Sum `data.csv` into `output/sum.txt`.", "read('data.csv'), read('sum.txt')", ["output/sum.txt"]),
        ("Write sum.txt, e.g. for example.com.", 'Path(root) / "out/sum.txt"', ["sum.txt"]),
        ("请保存到报告.md中", 'read("报告.md")', ["报告.md"]),
        ("Save /app/chart.png.", "root.glob('*.png')", ["/app/chart.png"]),
        ("Make a calendar file.", "root.glob('*.ics')", ["answer.ics"]),
        ("Correct data.csv in place.", "read('data.csv')", ["data.csv"]),
        ("Write checksum.txt and ../sum.txt.", "read('sum.txt')", []),
    ],
)
def test_the_files_to_write_are_those_that_the_prompt_and_the_checks_both_name(prompt, checks, paths):
    assert output_paths(prompt, checks, {"inputs/data.csv": Entry()}) == paths
