import json

import pytest

from memrouter.evaluation.comparison import Comparison
from memrouter.evaluation.datasets import read_dataset
from memrouter.evaluation.metrics import answer_f1
from memrouter.routing.router import Router
from memrouter.settings import MemorySettings
from tests.support.chat import ROOT
from tests.support.programs import run


@pytest.mark.parametrize(
    ("answer", "gold", "category", "f1"),
    [
        ("The dogs!", "a dog", "single-hop", 1),
        ("red car", "red", "single-hop", 2 / 3),
        (None, "red", "single-hop", 0),
        ("Spain", "Spain, Norway", "multi-hop", 0.5),
        ("no", "No; she hates it", "open-domain", 1),
    ],
)
def test_f1(answer, gold, category, f1):
    assert answer_f1(answer, gold, category) == pytest.approx(f1)


@pytest.fixture
def locomo(tmp_path):
    lines = [
        ("Ana", "I adopted a beagle yesterday."),
        ("Ben", "Oh wow, that is so lovely, I am really very happy for you!"),
        ("Ben", "I teach chemistry."),
        ("Ana", "Nice!"),
    ]
    session = [{"speaker": s, "text": t, "dia_id": f"D1:{n}"} for n, (s, t) in enumerate(lines, 1)]
    session[0]["blip_caption"] = "a dog on a rug"
    sample = {
        "sample_id": "s",
        "conversation": {"session_1": session, "session_1_date_time": "1:56 pm on 8 May, 2023"},
        "qa": [
            {
                "question": "Which year did Ana adopt?",
                "answer": 2023,
                "evidence": ["D1:01"],
                "category": 2,
            },
            {
                "question": "What does Ben teach?",
                "answer": "chemistry",
                "evidence": ["D1:3; D1:1"],
                "category": 4,
            },
            {
                "question": "What did Ben adopt?",
                "adversarial_answer": "x",
                "evidence": [],
                "category": 5,
            },
        ],
    }
    (tmp_path / "locomo.json").write_text(json.dumps([sample]))
    return tmp_path / "locomo.json"


def test_the_matched_comparison_as_table_json_and_plot(locomo, tmp_path):
    extra = ["--policy", "router:default", "--policy", "llm:google/flan-t5-base"]
    outputs = ["--json", tmp_path / "out.json", "--plot", tmp_path / "out.png"]
    result = run("eval", locomo, "--policy", "all", *extra, "--ablate", "words", *outputs)
    assert result.returncode == 0, result.stderr
    rows = {row["policy"]: row for row in json.loads((tmp_path / "out.json").read_text())}
    assert len(rows) == 9
    assert all(f"| {policy} " in result.stdout for policy in rows)
    assert {rows[p]["stored"] for p in ("router", "random", "recent", "longest", "keywords")} == {
        0.5
    }
    assert [rows[p]["evidence_kept"] for p in ("router", "longest", "recent")] == [1, 0.75, 0.25]
    assert rows["recent"]["recall"]["60"] == 0.25
    assert (rows["router"]["f1"]["all"]["mean"], rows["router"]["unanswerable_declined"]) == (
        100,
        1,
    )
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


def test_another_router_judges_each_turn_once(locomo, monkeypatch):
    dataset, judge, seen = read_dataset(locomo), Router.judge, []

    def watched(router, cases):
        seen.extend(case.text for case in cases)
        return judge(router, cases)

    comparison = Comparison(dataset, MemorySettings(), "admission")
    [main] = comparison.run("router")
    monkeypatch.setattr(Router, "judge", watched)
    [other] = comparison.run("router:default")
    assert seen.count(dataset.turns[-1].text) == 1
    assert (other.stored, other.evidence_kept) == (main.stored, main.evidence_kept)


def test_answers_on_group_and_work_chats():
    [result] = Comparison(read_dataset(ROOT / "training"), MemorySettings()).run("router")
    assert result.errors == 0
    assert result.f1["all"].mean >= 50
    assert result.unanswerable_declined >= 0.5
