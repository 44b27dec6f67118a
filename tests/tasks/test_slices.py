import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model.task import Labels
from pawbench_mcp.tasks.slices import Slice, TaskLabels, count_slices, read_slice, split_of

LABELS = [
    Labels(
        scenario="Automation_Platform/Skill",
        capabilities=("Skill_Use",),
        complexity="L3",
        category="multimodal",
    ),
    Labels(
        scenario="Office_Productivity/Email", complexity="L1", modality="multimodal", category="Risk, Audit"
    ),
    Labels(scenario="Office_Productivity/Calendar", complexity="L2", category="Software Engineering"),
    Labels(scenario="Data_Analytics/Text_Analytics", complexity="L2", category="Software_Engineering"),
    Labels(
        scenario="Safety/Data_Protection",
        environment="open",
        capabilities=("Code_Review", "Code_Manipulation"),
    ),
]
VOCABULARY = count_slices(LABELS)
TERMS = [(dimension, value) for dimension, values in VOCABULARY.items() for value in values]


@pytest.mark.parametrize(
    ("text", "reading", "count"),
    [
        ("", "all tasks", 5),
        ("Overall", "all tasks", 5),
        ("skill", "capability=Skill_Use", 1),
        ("text", "modality=text", 4),
        ("multimodal", "modality=multimodal", 1),
        ("office", "scenario=Office_Productivity", 2),
        ("data", "scenario=Data_Analytics", 1),
        ("scenario=email", "scenario=Office_Productivity/Email", 1),
        (" Capability = skill-use ,", "capability=Skill_Use", 1),
        ("l2|L3, text", "complexity=L2|L3, modality=text", 3),
        ("L1, L2", "complexity=L1, complexity=L2", 0),
        ("category=software engineering", "category=Software Engineering", 2),
    ],
)
def test_a_slice_is_read_and_says_how(text, reading, count):
    chosen = read_slice(text, VOCABULARY)

    assert (str(chosen), sum(map(chosen.holds, LABELS))) == (reading, count)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("skil_use", "Did you mean 'Skill_Use'"),
        ("complexity=L4", "L1, L2, L3"),
        ("capabilty=Skill_Use", "Did you mean 'capability'"),
        ("code", "Code_Manipulation, Code_Review"),
        ("L1|text", "Unknown complexity 'text'"),
        ("complexity=", "L1, L2, L3"),
    ],
)
def test_a_word_that_fits_nothing_or_several_values_lists_the_candidates(text, message):
    with pytest.raises(InputError, match=message):
        read_slice(text, VOCABULARY)


@given(
    st.lists(st.sampled_from(TERMS), max_size=3),
    st.sampled_from([str, str.upper, str.lower]),
    st.sampled_from("_- "),
)
def test_a_reading_reads_back_as_itself_in_any_case_and_with_any_separator(terms, case, separator):
    chosen = Slice(terms=tuple((dimension, (value,)) for dimension, value in terms))

    assert read_slice(case(str(chosen)).replace("_", separator), VOCABULARY) == chosen


@given(st.text(st.sampled_from("L1 skil=,|/_-é\0"), max_size=12))
def test_any_text_is_a_slice_or_a_clear_error(text):
    try:
        chosen = read_slice(text, VOCABULARY)
    except InputError as error:
        assert "Unknown" in str(error) or "several" in str(error)
    else:
        assert all((dimension, value) in TERMS for dimension, values in chosen.terms for value in values)


NAMES = st.text(st.sampled_from("abÉ1 _-,|=/"), min_size=1, max_size=6).filter(
    lambda name: any(map(str.isalnum, name))
)


@given(st.lists(NAMES, min_size=1, max_size=5), st.sampled_from(["NFC", "NFD"]))
def test_every_value_that_is_listed_selects_as_many_tasks_as_it_counts(categories, form):
    labelled = [Labels(category=category) for category in categories]
    vocabulary = count_slices(labelled)

    for value, count in vocabulary["category"].items():
        written = unicodedata.normalize(form, str(Slice(terms=(("category", (value,)),))))
        assert sum(map(read_slice(written, vocabulary).holds, labelled)) == count


@given(st.sampled_from(TERMS), st.sampled_from(TERMS), st.data())
def test_a_comma_is_and_and_a_bar_is_or(first, second, data):
    alternative = data.draw(st.sampled_from([term for term in TERMS if term[0] == first[0]]))
    one, other, either = (f"{name}={value.replace(',', '')}" for name, value in (first, second, alternative))

    def selected(text):
        return set(filter(read_slice(text, VOCABULARY).holds, LABELS))

    assert selected(f"{one}, {other}") == selected(one) & selected(other)
    assert selected(f"{one}|{either.partition('=')[2]}") == selected(one) | selected(either)


def test_a_term_can_be_negated_and_tasks_are_split_by_their_ids():
    tasks = [
        TaskLabels(task=f"T{number:03}", modality=("text", "image", "audio")[number % 3])
        for number in range(150)
    ]

    def selected(text):
        chosen = read_slice(text, count_slices(tasks))
        assert read_slice(str(chosen), count_slices(tasks)) == chosen
        return {labels.task for labels in tasks if chosen.holds(labels)}

    assert selected("modality != text") == selected("modality=image|audio")
    assert selected("modality!=text|image, task=t001|T002|T005") == {"T002", "T005"}
    assert selected("dev") == selected("split!=test")
    assert 60 < len(selected("split=dev")) < 90
    assert [split_of(task) for task in ("T001", "T002", "T003", "T004")] == ["test", "test", "dev", "test"]
