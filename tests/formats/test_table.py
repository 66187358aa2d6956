import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shaketable import ReadOptions, ShaketableError, analyze_run, outputs

PLAIN = "task,condition,repeat,score\né,a,1,0.5\né,a,2,1\né,b,1,\nu,b,1,0\n"


@pytest.fixture
def saved(tmp_path):
    def save(content, name="results.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        "sep=;\n" + PLAIN.replace(",", ";").replace(".", ","),
        PLAIN.replace(",", "\t"),
        PLAIN.replace("é", "e\u0301", 1).replace("a,2", "a,2.0").replace("b,1", "b,1.0"),
        PLAIN.replace(",", " , "),
        PLAIN.replace("0.5", '"0,5"'),
        PLAIN.replace("0.5", "50%").replace("2,1", "2,TRUE").replace("b,1,\n", "b,1,#N/A\n"),
        "My results,,,\n,,,\n" + PLAIN + ",,,\n",
        "".join(f",{line},,\n" for line in PLAIN.splitlines()),
        PLAIN.replace("task,condition,repeat,score", "Instance ID,Model,Epoch,Reward"),
        PLAIN.replace("u,b", "task,condition,repeat,score\nu,b"),
    ],
)
def test_ordinary_saves_give_the_same_trials(saved, text):
    dataset = outputs.read(saved(text))
    found = [(row.task, dataset.by_id[row.condition_id].name, row.repeat, row.score) for row in dataset.rows]
    assert found == [("é", "a", 1, 0.5), ("é", "a", 2, 1), ("é", "b", 1, None), ("u", "b", 1, 0)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("task,score\n", "holds no trials"),
        (PLAIN.encode("cp1252"), "save it as 'CSV UTF-8'"),
        (PLAIN.encode("utf-16"), "save it as 'CSV UTF-8'"),
        (
            PLAIN.replace("score", "grade"),
            "Name it with --score. Its columns are: task, condition, repeat, grade",
        ),
        (PLAIN.replace("task", "name"), "Name it with --task-column"),
        (PLAIN.replace("repeat", "Score"), "two columns named"),
        (PLAIN.replace("0.5", "#DIV/0!"), "line 2: '#DIV/0!' under score is not a number"),
        (PLAIN.replace("0.5", "1e999"), "is not a number"),
        (PLAIN.replace("0.5", '"1,250"'), "could be a decimal or thousands"),
        (PLAIN.replace("0.5", "0,5"), "line 2: has 5 cells and the header has 4"),
        (PLAIN.replace("u,b", '"u,b'), "line 5: unexpected end of data"),
        (PLAIN.replace("a,2", "a,1"), "line 3: has the same task, condition and repeat as line 2"),
        (PLAIN.replace("é,a,2", ",a,2"), "line 3: has nothing under task"),
        ("task,score\na,1\nTotal,1\n", "line 3: looks like a total"),
    ],
)
def test_anything_else_names_its_cause(saved, content, message):
    with pytest.raises(ShaketableError, match=re.escape(message)):
        analyze_run(saved(content))


def test_columns_and_the_threshold_can_be_named(saved):
    file = saved("q,llm,prompt,n,grade\n1,x,p,1,7\n1,x,p,2,3\n1,x,q,1,9\n")
    options = ReadOptions(
        task_column="q",
        score="grade",
        condition_columns=["llm", "prompt"],
        repeat_column="n",
        pass_threshold=7,
    )
    found = [(c.condition, c.passed, c.mean_score.value) for c in analyze_run(file, options).conditions]
    assert found == [({"llm": "x", "prompt": "p"}, 1, 5), ({"llm": "x", "prompt": "q"}, 1, 9)]


def test_names_that_look_alike_are_pointed_out(saved):
    summary = analyze_run(saved("task,condition,score\na,clean,1\nb,Clean,1\n"))
    assert "Names that look alike are treated as different: 'clean' and 'Clean'." in summary.notices


def test_an_error_with_no_score_is_missing_and_one_with_a_score_is_told(saved):
    summary = analyze_run(saved("task,score,error\na,,HTTP 500\nb,0,wrong answer\nc,1,\n"))
    assert summary.conditions[0].outcomes == {"completed": 2, "infrastructure_error": 1}
    assert "Rows with both an error and a score are counted: line 3." in summary.notices


def test_several_files_are_conditions_paired_by_task(saved):
    old = saved("task,score\n" + "".join(f"{n},1\n{n},1\n" for n in range(9)), "old.csv")
    new = saved("task,score\n" + "".join(f"{n},0\n{n},1\n" for n in range(8)), "new.csv")
    summary = analyze_run([old, new])
    (contrast,) = summary.contrasts
    assert [condition.name for condition in summary.conditions] == ["old.csv", "new.csv"]
    assert (contrast.planned, contrast.paired_by, contrast.pairs, contrast.drop) == (False, "task", 8, None)
    assert (contrast.difference.value, contrast.ratio.value) == (-0.5, 0.5)
    assert contrast.p_value == pytest.approx(2 / 1.5**8, abs=0.001)  # Gaffke's, for eight equal changes
    assert any("only one side has a score" in notice for notice in summary.notices)
    assert analyze_run([old, new], ReadOptions(baseline="new.csv")).contrasts[0].difference.value == 0.5
    with pytest.raises(ShaketableError, match="is named twice"):
        analyze_run([old, old])
    with pytest.raises(ShaketableError, match=r"Did you mean 'new\.csv'"):
        analyze_run([old, new], ReadOptions(baseline="nwe.csv"))


def test_a_condition_is_compared_with_its_namesake_and_with_clean(saved):
    text = "task,faults,score\nt,severe,0\nt,clean,1\n"
    summary = analyze_run([saved(text, "a.csv"), saved(text, "b.csv")])
    names = {condition.condition_id: condition.name for condition in summary.conditions}
    assert [
        (names[c.condition_id], names[c.baseline_id], c.drop and c.drop.value) for c in summary.contrasts
    ] == [
        ("a.csv: severe", "a.csv: clean", 1),
        ("b.csv: severe", "a.csv: severe", None),
        ("b.csv: clean", "a.csv: clean", None),
    ]


@given(
    st.lists(
        st.tuples(
            st.sampled_from("abcdefg"),
            st.sampled_from(["", 0, 1, 0.5, 1e-300, 5e-324, 1 - 1e-16, -3, 1e100, -1e100]),
            st.sampled_from([0, 1, 1e-300, 1e-160, 1e100]),
        ),
        min_size=12,
    )
)
def test_extreme_scores_give_finite_estimates(tmp_path_factory, rows):
    file = tmp_path_factory.getbasetemp() / "extreme.csv"
    file.write_text("task,arm,score\n" + "".join(f"{t},x,{one}\n{t},y,{other}\n" for t, one, other in rows))
    for baseline in "xy":
        for contrast in analyze_run(file, ReadOptions(baseline=baseline)).contrasts:
            for found in (contrast.difference, contrast.ratio):
                assert found is None or found.low is None or found.low <= found.value <= found.high


ONE_IN_FOUR = "task,score\nw,0\nx,1\ny,0\nz,0\n"
REPEATED = "task,repeat,score\nx,1,0\nx,2,1\ny,1,0\ny,2,0\n"


def passes(summary):
    return [(condition.passed, condition.scored) for condition in summary.conditions]


@pytest.mark.parametrize(
    "text",
    [
        *(ONE_IN_FOUR + row for row in ("All tasks,1", "Gesamt,1", "Mean score (n = 4),25%", "Hepsi,0.25")),
        *(REPEATED + row for row in ("Total,4,1", "TOTAL,6,1", "Average,1.5,0.25", "Mean,1,0.25", "All,4,1")),
        "task,score\nw,1\nx,1\ny,0\nz,1\nEverything,3",
        "task,repeat,score\nx,1,0\nx,2,0\ny,1,0\ny,2,0\nTotal,4,0",
        "model,task,repeat,score\nm,x,1,1\nm,y,1,1\nm,z,1,0\nm,z,2,0\nOverall,3,4,2",
        "model,task,repeat,score\nm,x,1,1\nm,y,1,0\nm,z,1,0\nm,z,2,0\nm,Subtotal,4,1\nn,x,1,1",
    ],
)
def test_a_row_of_totals_is_never_a_trial(saved, text):
    with pytest.raises(ShaketableError, match="line 6: looks like a total"):
        analyze_run(saved(text))


@pytest.mark.parametrize(
    ("text", "passed", "doubted"),
    [
        (REPEATED + "sum,1,0\nsum,2,1", (2, 6), False),
        (REPEATED + "sum,1,0", (1, 5), False),
        (REPEATED + "sum,1,1", (2, 5), True),
        ("task,seed,score\nx,71,1\ny,35,1\nsum,93,1", (3, 3), False),
        ("task,score\nx,1\ny,1\nz,1\nsum-of-primes,1", (4, 4), False),
        (ONE_IN_FOUR + "Hepsi,1", (2, 5), True),
        (ONE_IN_FOUR + "v,1", (2, 5), False),
    ],
)
def test_a_row_that_may_be_a_real_task_is_counted(saved, text, passed, doubted):
    summary = analyze_run(saved(text))
    assert passes(summary) == [passed]
    assert any("Remove any that is a total" in notice for notice in summary.notices) == doubted


@pytest.mark.parametrize("name", ["passed", "Pass", "Is Correct"])
def test_a_column_that_says_pass_or_fail_decides(saved, name):
    file = saved(f"task,score,{name}\nx,0.7,yes\ny,1,no\nz,0.6,TRUE\nw,1,\n")
    summary = analyze_run(file)
    assert passes(summary) == [(3, 4)] and f"pass or fail from {name}" in summary.notices[0]
    assert passes(analyze_run(file, ReadOptions(pass_threshold=0.5))) == [(4, 4)]


@pytest.mark.parametrize("rows", ["x,0.5,2,4\ny,1,4,4", "x,0.5,1,2\ny,1,1,1", "x,0.5,partly,\ny,1,yes,"])
def test_counts_beside_a_score_decide_nothing(saved, rows):
    summary = analyze_run(saved(f"task,score,passed,total\n{rows}"))
    assert passes(summary) == [(1, 2)]
    assert "'passed' is ignored, since it doesn't just say pass or fail." in summary.notices


@pytest.mark.parametrize(
    "text", ["task,passed,total\nx,2,8\ny,8,8", "task,passed,tests\nx,1,8\ny,0,8", "task,correct\nx,2\ny,7"]
)
def test_a_count_is_not_taken_for_the_score(saved, text):
    with pytest.raises(ShaketableError, match=r"holds counts.*Which score is meant"):
        analyze_run(saved(text))
    assert analyze_run(saved(text), ReadOptions(pass_threshold=8)).conditions[0].scored == 2


def test_counted_and_scripted_have_our_meaning_only_in_our_own_tables(saved):
    summary = analyze_run(saved("task,score,counted,scripted\nx,0,0,yes\ny,1,31,no\nz,0,some,no\n"))
    assert passes(summary) == [(1, 3)] and not summary.scripted
    ours = "task,condition_id,attempt,outcome,score,counted\nx,c,1,interrupted,,0\nx,c,2,completed,1,1\n"
    assert analyze_run(saved(ours)).conditions[0].outcomes == {"completed": 1}
