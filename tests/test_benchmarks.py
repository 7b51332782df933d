import shutil
from collections import Counter
from itertools import islice

import pytest

from benchmarks import growth, ingest, page, run
from benchmarks.rows import Row
from benchmarks.workload import Workload, ordinary
from tests.support.chat import ROOT


@pytest.fixture
def docs(tmp_path):
    shutil.copy(ROOT / "docs" / "speed.md", tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("row", "verdict"),
    [
        (Row("", 150, "turns/s", "peer", 27, least_ratio=5), "≥ 5 ×: met"),
        (Row("", 130, "turns/s", "peer", 27, least_ratio=5), "≥ 5 ×: **missed**"),
        (Row("", 18, "ms", "peer", 98, least_ratio=5), "≥ 5 ×: met"),
        (Row("", 980, "ms", "peer", 98, least_ratio=5), "≥ 5 ×: **missed**"),
        (Row("", 1.2, "answers/s", bound=1.5), "≥ 1.5 answers/s: **missed**"),
        (Row("", 1.2, "GB", bound=1.5), "≤ 1.5 GB: met"),
    ],
)
def test_a_target_is_judged_in_the_direction_of_its_unit(row, verdict):
    assert row.verdict() == verdict


def test_traffic_longer_than_the_chat_repeats_no_id_and_few_texts_within_a_batch():
    workload = Workload.read(None, None, scale=1, memories=0)
    turns = list(islice(workload.traffic(ordinary()), 10_000))
    assert len(workload.chat) < 10_000
    assert min(len({turn.text for turn in turns[n : n + 500]}) for n in range(0, 10_000, 500)) > 480
    assert len({(turn.conversation_id, turn.turn_id) for turn in turns}) == 10_000
    assert set(Counter(turn.conversation_id for turn in turns).values()) == {100}


def test_a_part_run_again_replaces_its_own_rows_and_the_estimate(docs):
    def save(part, row):
        result = page.Result(section=run.PARTS[part], conditions="today", rows=[row])
        page.save(docs, part, result, list(run.PARTS))

    save("ingest-fast", Row(ingest.rate_name("fast"), 4_321, "turns/s"))
    save("ingest", Row(ingest.rate_name("default"), 200, "turns/s", "peer", 25, least_ratio=5))
    save("growth", Row(growth.DISK, 2, "kB"))
    save("ingest-fast", Row(ingest.rate_name("fast"), 4_000, "turns/s"))
    text = (docs / "speed.md").read_text("utf-8")
    assert "4,321" not in text
    assert "| 200 turns/s | peer: 25 | 8 × |" in text
    assert "| 100,000 | `fast` | 50 | 100 | 17.3 TB |" in text
    assert "## Method" in text
    assert (docs / "speed.png").read_bytes().startswith(b"\x89PNG")


def test_a_part_runs_from_the_command_to_the_page(docs):
    run.main(part=["long"], memories=2_000, scale=0.01, docs=docs)
    assert "One conversation of 200 turns: recall" in (docs / "speed.md").read_text("utf-8")
