"""One contract for every backend."""

import math
import random
import shutil
from contextlib import closing
from uuid import uuid4

import pytest
from qdrant_client import QdrantClient
from rank_bm25 import BM25Okapi

from infra.kafka.broker import free_port
from memrouter.errors import SetupError, StoreInUse, Unavailable
from memrouter.memory import Memory
from memrouter.profiles import EncoderSpec
from memrouter.settings import MemorySettings
from memrouter.store import bm25, inspection
from memrouter.store.backend import DENSE, FORMAT_VERSION, WORDS, Manifest, Point
from memrouter.store.catalog import Standby
from memrouter.store.edge_catalog import EdgeCatalog
from memrouter.store.filters import AllOf, Between
from memrouter.store.markers import Extent
from memrouter.store.opening import open_store
from memrouter.store.records import TurnRecord
from memrouter.store.server_catalog import ServerCatalog
from memrouter.store.store import Store, within
from memrouter.timestamps import micros
from memrouter.writing.admission import as_record
from tests.support.chat import ROOT, ask, change, everything_stored, forget, ids, recall, turn
from tests.support.programs import run

pytestmark = pytest.mark.filterwarnings("ignore:Payload indexes have no effect")


def tiny():
    return Manifest(profile="default", encoder=EncoderSpec(model="none"), size=2)


@pytest.fixture(params=["edge", "client's local mode", "server"])
def connect(request, tmp_path):
    """Opens the same place each time it is called."""
    if request.param == "edge":
        yield lambda create=tiny: Store(EdgeCatalog(tmp_path / "s", create))
    elif request.param == "server":
        url, name = request.getfixturevalue("qdrant_url"), f"test-{uuid4().hex}"
        yield lambda create=tiny: open_store(MemorySettings(store=url, collection=name), create)
        QdrantClient(url, check_compatibility=False).delete_collection(f"{name}-1")
    else:
        path = str(tmp_path / "s")
        yield lambda create=tiny: Store(
            ServerCatalog(QdrantClient(path=path), MemorySettings(), create)
        )


@pytest.fixture
def store(connect):
    opened = connect()
    with closing(opened):
        yield opened


def put(store, *records, vector=((1.0, 0.0),)):
    store.put_turns(records, {record.id: [list(v) for v in vector] for record in records})


def record(number, text, **fields):
    return as_record(turn(number, text, **fields)).model_copy(
        update={"seq": number, "score": 0.5, "content_type": "fact"}
    )


def by_words(store, text, tenant="default"):
    where = AllOf(store.memories_of(tenant, ["c"]))
    hits = store.backend.search(WORDS, bm25.query_vector(text), where, 500, ["turn_id"], where)
    return {hit.payload["turn_id"]: hit.score for hit in hits}


def test_what_is_stored_comes_back_whole_after_reopening(connect):
    metadata = {"z": 2**70, "a": [None, 1.5]}
    stored = record(
        1, 'back\\slash "quote" \0 😀', metadata=metadata, timestamp="2024-03-01T23:30-08:00"
    )
    first = connect()
    put(first, stored)
    first.put_offsets("log", "id", {0: 7, 3: 9})
    first.close()

    second = connect(None)
    with closing(second):
        assert second.manifest == first.manifest
        assert second.offsets("log", [0, 1, 3]) == {0: (7, "id"), 3: (9, "id")}
        assert second.turns([stored.id]) == {stored.id: stored}
        [memory] = inspection.export(second)
    assert memory.metadata == metadata
    assert memory.timestamp.isoformat() == "2024-03-01T23:30:00-08:00"


def test_a_missing_store_is_not_made_by_reading(connect):
    with pytest.raises(SetupError, match="no store"):
        connect(None)


def test_only_a_higher_version_overwrites(store):
    one, two = record(1, "first"), record(2, "first")
    put(store, one, two.revised(text="second"))
    put(store, one.revised(text="second"), two.revised(text="stale"), record(3, "new"))
    assert [m.text for m in inspection.export(store)] == ["second", "second", "new"]


def test_a_tombstone_has_no_vectors_and_is_final(store):
    doomed = record(1, "walrus")
    put(store, doomed)
    put(store, doomed.tombstone())
    put(store, doomed.revised(text="walrus again"))
    [point] = store.backend.retrieve([doomed.id], vectors=True)
    assert (point.payload["kind"], point.vectors) == ("erased", {})
    assert "walrus" not in str(point.payload)


def test_a_turn_scores_as_its_best_passage(store):
    put(store, record(1, "long"), vector=[(1.0, 0.0), (0.0, 1.0)])
    put(store, record(2, "short"), vector=[(0.8, 0.6)])
    hits = store.backend.search(DENSE, [[0.0, 1.0]], within(["memory"]), 5, ["turn_id"])
    assert [(h.payload["turn_id"], round(h.score, 3)) for h in hits] == [("1", 1.0), ("2", 0.6)]


def test_bm25_scores_equal_those_of_rank_bm25(store):
    class Oracle(BM25Okapi):
        def _calc_idf(self, counts):
            # Qdrant's IDF, which is never negative.
            n = self.corpus_size
            self.idf = {w: math.log(1 + (n - df + 0.5) / (df + 0.5)) for w, df in counts.items()}

    chance = random.Random(1)
    words = ["dog", "cat", "fish", "bird", "lamp", "rome", "tea", "jazz", "oak", "snow"]
    texts = [chance.choices(words, range(1, 11), k=chance.randint(1, 12)) for _ in range(40)]
    put(store, *(record(n, " ".join(text)) for n, text in enumerate(texts)))
    oracle = Oracle(texts, k1=bm25.K1, b=bm25.B)
    oracle.avgdl = bm25.AVERAGE_TERMS
    expected = {str(n): s for n, s in enumerate(oracle.get_scores(["dog", "jazz"])) if s}
    assert by_words(store, "dog jazz") == pytest.approx(expected, rel=1e-4)


def test_one_tenants_scores_ignore_anothers_writes_and_deletes(store):
    put(store, record(1, "dog", tenant="a"), record(2, "cat", tenant="a"))
    before = by_words(store, "dog", "a")
    others = [record(n, "dog dog", tenant="b") for n in range(20)]
    put(store, *others)
    put(store, *(each.tombstone() for each in others[:5]))
    assert list(before) == ["1"]
    assert by_words(store, "dog", "a") == pytest.approx(before)


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("我对花生过敏", "花生"),
        ("来月京都に引っ越す", "京都"),
        ("ฉันแพ้กุ้ง", "กุ้ง"),
        ("Café Müller", "cafe"),
    ],
)
def test_words_are_found_without_spaces_or_accents(store, text, word):
    put(store, record(1, text), record(2, "something else"))
    assert list(by_words(store, word)) == ["1"]


def test_time_ranges_are_exact_to_the_microsecond(store):
    first = record(1, "a", timestamp="2024-05-08T12:00:00.000001Z")
    put(store, first, record(2, "b", timestamp="2024-05-08T12:00:00.000002Z"))
    where = AllOf([within(["memory"]), Between("time", high=micros(first.timestamp))])
    assert store.backend.count(where) == 1


def test_paging_reaches_everything(store):
    put(store, *(record(n, "x", conversation_id=f"c{n % 3}") for n in range(600)))
    assert sum(map(len, store.pages(TurnRecord, within(["memory"])))) == 600
    assert store.backend.distinct("conversation_id", within(["memory"])) == ["c0", "c1", "c2"]


def test_a_marker_only_moves_forward_and_hides_what_it_covers(store):
    old, new = record(1, "old"), record(5, "new")
    put(store, old, new)
    store.put_marker(Extent("default", speaker="Ana"), micros(old.timestamp))
    store.put_marker(Extent("default", speaker="Ana"), 5)
    assert ids(inspection.export(store)) == ["5"]


def test_memory_works_on_it(connect):
    from memrouter.models.lineup import new_manifest

    settings = MemorySettings(threshold=0)
    with Memory(settings, store=connect(lambda: new_manifest(settings))) as memory:
        long = "The weather was dull all week. " * 400 + "My locker code is 4471."
        memory.apply([turn(1, "I keep bees."), turn(2, "I sail.", "Ben"), turn(3, long)])
        assert ask(memory, "What is Ana's locker code?").answer == "4471"
        memory.apply([change("edit", 1, text="I keep hens."), forget("speaker", speaker="Ben")])
        assert ids(recall(memory, "hens", visible={"c": {"until": "2030-01-01"}})) == ["1", "3"]
        assert "sail" not in everything_stored(memory)


def test_a_second_opener_of_an_embedded_store_is_told_why(tmp_path):
    with closing(EdgeCatalog(tmp_path, tiny)), pytest.raises(StoreInUse, match="another process"):
        EdgeCatalog(tmp_path, tiny)


def test_a_store_of_a_later_format_is_refused(tmp_path):
    (tmp_path / "current.json").write_text('{"format_version": 99}')
    with pytest.raises(SetupError, match="upgrade"):
        EdgeCatalog(tmp_path, tiny)


def test_an_unreachable_server_is_an_outage():
    with pytest.raises(Unavailable, match="cannot reach Qdrant"):
        open_store(MemorySettings(store=f"http://127.0.0.1:{free_port()}"), tiny)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_store_of_each_format_opens_whole(open_memory, tmp_path, version):
    """Each archive was written by the release that brought its format in."""
    saved = ROOT / "tests" / "stores" / f"format-{version}"
    shutil.unpack_archive(saved.with_suffix(".tar.xz"), tmp_path)
    memory = open_memory(store=str(tmp_path / "store"))
    assert [m.to_json() for m in memory.export()] == saved.with_suffix(
        ".jsonl"
    ).read_text().splitlines()
    assert memory.store.offsets("memrouter.turns", [0])[0].offset == 10
    assert ids(recall(memory, "dog")) == ["1", "3"]
    assert ids(recall(memory, "dog", tenant="other")) == ["6"]
    erased, forgotten, edited = memory.apply([turn(4, "x"), turn(8, "x", "Cy"), turn(9, "x")])
    assert (erased.reason, forgotten.reason, edited.reason) == ("erased", "erased", "edited")
    assert sorted(ids(recall(memory, "dog"))) == ["1", "3", "9"]


def test_an_old_store_stays_readable_by_its_own_release(open_memory, tmp_path):
    shutil.unpack_archive(ROOT / "tests" / "stores" / "format-1.tar.xz", tmp_path)
    memory = open_memory(store=str(tmp_path / "store"), threshold=0)
    memory.apply([turn(20, "I keep bees.")])
    [stored] = memory.store.backend._shard.retrieve([record(20, "").id], True, False)
    assert stored.payload["text"] == "I keep bees."


def test_a_rebuild_brings_an_old_store_to_the_present_format(open_memory, tmp_path):
    shutil.unpack_archive(ROOT / "tests" / "stores" / "format-1.tar.xz", tmp_path)

    def state():
        with open_memory(keep_open=False, store=str(tmp_path / "store")) as memory:
            found = recall(memory, "Who keeps hens?")
            return memory.store.manifest.format_version, list(memory.export()), found

    _, *before = state()
    rebuilt = run("rebuild", "--no-log", "--store", tmp_path / "store")
    assert rebuilt.returncode == 0, rebuilt.stderr
    assert state() == (FORMAT_VERSION, *before)
    assert len(before[1]) == 2


def test_offsets_only_move_forward_within_one_life_of_a_topic(store):
    store.put_offsets("log", "a", {0: 7})
    store.put_offsets("log", "a", {0: 5})
    assert store.offsets("log", [0]) == {0: (7, "a")}
    store.put_offsets("log", "b", {0: 2})
    assert store.offsets("log", [0]) == {0: (2, "b")}


def test_a_standby_is_added_switched_to_and_dropped(store):
    catalog, first, second = store.catalog, store.manifest, tiny()
    put(store, record(1, "old"))
    catalog.add_standby(second)
    catalog.update_standby(held := Standby(manifest=second, state="held"))
    assert catalog.pointer() == (first, held)
    put(store.others()[0], record(1, "new"))
    for _ in range(2):
        catalog.switch(second)
    assert catalog.pointer() == (second, Standby(manifest=first, state="previous"))
    assert [m.text for s in (store, Store(catalog)) for m in inspection.export(s)] == ["old", "new"]
    catalog.drop_standby()
    assert catalog.pointer() == (second, None)


def test_a_batch_larger_than_the_servers_request_limit_is_stored(qdrant_url):
    settings = MemorySettings(store=qdrant_url, collection=f"test-{uuid4().hex}")
    with closing(open_store(settings, tiny)) as store:
        store.put([Point(str(uuid4()), {"version": 1, "pad": "x" * 10**6}) for _ in range(34)])
        assert store.backend.count(Between("version", 1)) == 34
