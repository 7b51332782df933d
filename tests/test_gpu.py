"""A GPU agrees with the CPU, on randomly initialised models of the real shapes.

With no GPU, the same batching and packing run on the CPU at tiny shapes. Nothing is downloaded.
"""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import islice

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from structlog.testing import capture_logs

from benchmarks.random_models import REAL, TINY, RandomModels, chat
from memrouter.errors import Unavailable
from memrouter.memory import Memory
from memrouter.models import cuda
from memrouter.models.batching import bucketed, padded_shape
from memrouter.models.encoders import CrossEncoder, SentenceEncoder
from memrouter.models.files import load_tokenizer
from memrouter.models.generator import Generator
from memrouter.models.runtime import Runtime
from memrouter.profiles import PROFILES
from memrouter.routing.backbone import Backbone, pack
from memrouter.routing.router import Router
from memrouter.settings import MemorySettings
from memrouter.training.labels import as_cases
from memrouter.training.recipe import read_recipe
from memrouter.training.train import train
from tests.support.chat import CORPUS, ROOT, question

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
EXACT = Runtime("cpu", "float32")
TUNED = Runtime.choose("cuda") if GPU else EXACT
# How far a result may be off, as a share of how much results differ from one another.
FLOAT16, BFLOAT16 = (0.1, 0.5) if GPU else (0.01, 0.01)

needs_gpu = pytest.mark.skipif(not GPU, reason="needs a GPU")
profiles = pytest.mark.parametrize("profile", ["default", "paper"])


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("random-models", numbered=False)
    return RandomModels(folder, REAL if GPU else TINY, DEVICE)


@pytest.fixture(scope="module")
def load():
    """Loads each model once: the largest takes a while."""
    yield (loader := cache(lambda kind, name, runtime: kind(name, runtime)))
    loader.cache_clear()


def texts(count, name="texts"):
    return [turn.text for turn in islice(chat(1, name), count)]


def cases(count, conversations=1, name="cases"):
    return list(islice(as_cases(chat(conversations, name), 60), count))


def scores(verdicts):
    return [verdict.score for verdict in verdicts]


def assert_agree(actual, expected, tolerance):
    """Random models give all inputs much the same output, so a plain tolerance would pass any."""
    actual, expected = (np.reshape(each, (len(each), -1)) for each in (actual, expected))
    spread = np.linalg.norm(expected.std(0))
    worst = np.linalg.norm(actual - expected, axis=1).max()
    print(f"worst error {worst:.2g}, spread {spread:.2g}, share {worst / spread:.2g}")
    assert worst < tolerance * spread


@given(st.lists(st.integers(1, 512), max_size=300), st.sampled_from([256, 4_096]))
def test_buckets_hold_every_text_once(lengths, limit):
    batches = list(bucketed(lengths, limit))
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    for batch in batches:
        longest = max(lengths[index] for index in batch)
        rows, width = padded_shape(len(batch), longest, limit)
        assert len(batch) <= rows < 2 * len(batch)
        assert longest <= width <= 512
        assert rows == 1 or rows * width <= limit


def test_there_are_few_shapes():
    shapes = {padded_shape(r, n, 4_096) for n in range(1, 513) for r in range(1, 4_096 // n + 1)}
    fitting = {(rows, width) for rows, width in shapes if rows * width <= 4_096}
    assert len(fitting) < 150


@cache
def tiny_backbone(family):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, vocab_size=8, **TINY["qwen"])
    plain, tuned = (transformers.AutoModel.from_config(config).eval() for _ in range(2))
    for weight in plain.parameters():
        weight.data += torch.randn_like(weight) / 10
    tuned.load_state_dict(plain.state_dict())
    return plain, Backbone(tuned.to(DEVICE), 4)


@pytest.mark.parametrize("family", ["qwen2", "llama", "mistral"])
@settings(max_examples=15)
@given(st.randoms(), st.sampled_from([1, 5, 40, 700]))
def test_packed_sequences_end_as_they_do_alone(family, random, count):
    plain, backbone = tiny_backbone(family)
    generator = np.random.default_rng(random.randrange(1_000))
    table = torch.from_numpy(generator.normal(size=(8, 32))).float()
    sequences = [
        generator.integers(8, size=generator.integers(1, 5)).tolist() for _ in range(count)
    ]
    with torch.no_grad():
        packed = backbone.last_states(table.to(DEVICE), sequences).cpu()
        for index in generator.permutation(count)[:8]:
            alone = plain(inputs_embeds=table[None, sequences[index]]).last_hidden_state[0, -1]
            assert packed[index].numpy() == pytest.approx(alone.numpy(), abs=1e-3)


def test_a_common_beginning_is_packed_once():
    sequences = [[*range(1, 12), 100 + turn, 200 + turn] for turn in range(5)]
    assert np.count_nonzero(pack(sequences, 208, share=True).slots[0]) == 11 + 5 * 2


@profiles
def test_vectors_agree_with_transformers_one_at_a_time(models, load, profile):
    name, some = models.encoder(profile), [*texts(60), "", "long " * 600]
    plain, tokenizer = EXACT.load_torch("AutoModel", name), load_tokenizer(name, 512)
    expected = []
    for text in some:
        [states] = plain(torch.tensor([tokenizer.encode(text).ids])).last_hidden_state
        vector = states[0] if profile == "paper" else states.mean(0)
        expected.append((vector / vector.norm()).numpy())
    encoder = load(SentenceEncoder, name, TUNED)
    encoder._bert.rounds_shapes = True
    # Captured, replayed, and among more than are tokenised at once.
    for others in ([], [], texts(1_100, "others")):
        assert_agree(encoder.encode(some + others)[: len(some)], expected, FLOAT16)


def test_reranking_agrees_with_transformers_one_at_a_time(models, load):
    name, some, asked = models.reranker(), texts(40), "What did Denise buy?"
    plain = EXACT.load_torch("AutoModelForSequenceClassification", name)
    pairs = load_tokenizer(name, 512).encode_batch([(asked, text) for text in some])
    expected = [
        plain(torch.tensor([pair.ids]), token_type_ids=torch.tensor([pair.type_ids])).logits.item()
        for pair in pairs
    ]
    reranker = load(CrossEncoder, name, TUNED)
    reranker._bert.rounds_shapes = True
    for _ in range(2):
        assert_agree(reranker.score(asked, some), expected, FLOAT16)


@profiles
def test_reading_agrees(models, profile):
    name, prompts = models.reader(profile), texts(4)
    exact = Generator(name, EXACT)
    expected = [exact.generate([prompt], 3)[0] for prompt in prompts]
    batched = Generator(name, Runtime(DEVICE, "float32")).generate(prompts, 3)
    assert [reply.text for reply in batched] == [reply.text for reply in expected]
    assert [r.log_probability for r in batched] == pytest.approx(
        [r.log_probability for r in expected], abs=0.01
    )
    # Random weights leave many tokens nearly tied, so in bfloat16 only the first step compares.
    first = [
        [r.log_probability for r in g.generate(prompts, 1)] for g in (exact, Generator(name, TUNED))
    ]
    assert first[1] == pytest.approx(first[0], abs=0.25)


def test_the_default_router_gives_the_same_verdicts(models, load):
    some = cases(700)
    exact, tuned = (load(Router, models.router("default"), each) for each in (EXACT, TUNED))
    expected = exact.judge(some)
    assert len(set(expected)) > 500
    assert tuned.judge(some) == expected
    assert [tuned.judge([case])[0] for case in some[::20]] == expected[::20]


def test_the_papers_router_agrees(models, load):
    some = cases(80)[::2]
    expected = Router(models.router("paper"), EXACT).judge(some)
    tuned = load(Router, models.router("paper"), TUNED)
    alone = [tuned.judge([case])[0] for case in some]
    threshold = np.median(scores(expected))
    for verdicts in (alone, tuned.judge(some), tuned.judge(some)):
        assert_agree(scores(verdicts), scores(expected), BFLOAT16)
        for actual, wanted in zip(verdicts, expected, strict=True):
            if abs(wanted.score - threshold) > 0.015:
                assert actual.admits(threshold) == wanted.admits(threshold)


@profiles
def test_memory_agrees(models, tmp_path, monkeypatch, profile):
    monkeypatch.setitem(PROFILES, profile, replace(PROFILES[profile], reranker=models.reranker()))
    turns = list(islice(chat(1), 200 if profile == "default" else 24))
    asked = question(turns[5].text, conversation_ids=["chat-0"], limit=5)
    names = {each: getattr(models, each)(profile) for each in ("router", "encoder", "reader")}
    decisions, found = [], []
    for number, runtime in enumerate((EXACT, TUNED)):
        where = {"device": runtime.device, "precision": "float32" if runtime == EXACT else "auto"}
        store = str(tmp_path / str(number))
        chosen = MemorySettings(store=store, profile=profile, threshold=0, **where, **names)
        with Memory(chosen) as memory:
            decisions.append(memory.apply(turns))
            found.append([each.turn_id for each in memory.recall([asked])[0].memories])
            if runtime.device == DEVICE:
                assert memory.answer([asked])[0].status in ("answered", "not_found")
    assert_agree(scores(decisions[1]), scores(decisions[0]), BFLOAT16)
    assert len(found[0]) == 5
    assert len(set(found[0]) & set(found[1])) >= 4


def test_threads_share_the_models(models, load):
    encoder = load(SentenceEncoder, models.encoder("paper"), TUNED)
    reranker = load(CrossEncoder, models.reranker(), TUNED)
    router = load(Router, models.router("paper"), TUNED)
    rounds = 40 if GPU else 4
    jobs = [
        lambda: [encoder.encode(texts(1 + n % 7, f"a{n}")) for n in range(rounds)],
        lambda: [encoder.encode(texts(1 + n % 7, f"b{n}")) for n in range(rounds)],
        lambda: [reranker.score("Who?", texts(1 + n % 7, f"c{n}")) for n in range(rounds)],
        lambda: [scores(router.judge(cases(1 + n, name=f"d{n}"))) for n in range(rounds)],
    ]
    expected = [np.concatenate(job()) for job in jobs]
    # So that each thread captures graphs while the others run.
    cuda.release_graphs()
    with ThreadPoolExecutor(len(jobs)) as threads:
        results = list(threads.map(lambda job: np.concatenate(job()), jobs))
    for actual, wanted in zip(results, expected, strict=True):
        assert_agree(actual, wanted, FLOAT16)


def test_a_batch_is_halved_until_it_fits():
    def run(items, room):
        if len(items) > room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return list(items)

    assert cuda.halving(lambda items: run(items, 2), range(5)) == [[0, 1], [2], [3, 4]]
    with pytest.raises(Unavailable, match="GPU has no memory"):
        cuda.halving(lambda items: run(items, 0), range(5))
    with pytest.raises(RuntimeError, match="shape"):
        cuda.halving(lambda items: torch.zeros(2).view(len(items)), range(5))


@contextmanager
def crowded_gpu(spare_mib):
    """Takes all of the card's memory but `spare_mib`, and the gaps in torch's cache."""
    cuda.release_graphs()
    # A block of its own, larger than any gap, so that it can go back to the driver whole.
    spare, taken = torch.empty((spare_mib + 2_048) << 20, dtype=torch.uint8, device="cuda"), []
    size = 1 << 36
    while size >= 512:
        try:
            taken.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        except torch.OutOfMemoryError:
            size //= 2
    del spare
    torch.cuda.empty_cache()
    taken.append(torch.empty(2_048 << 20, dtype=torch.uint8, device="cuda"))
    try:
        yield
    finally:
        taken.clear()
        torch.cuda.empty_cache()


@needs_gpu
@pytest.mark.parametrize(("part", "spare_mib"), [("encoder", 80), ("router", 320)])
def test_running_out_of_memory_splits_the_batch_and_recovers(models, load, part, spare_mib):
    encoder = load(SentenceEncoder, models.encoder("paper"), TUNED)
    router = load(Router, models.router("paper"), TUNED)
    some, many = texts(300), cases(600, 100)
    run, graphs, tolerance = {
        "encoder": (lambda: encoder.encode(some), encoder._bert._graphs, FLOAT16),
        "router": (lambda: scores(router.judge(many)), router._model._backbone._graphs, BFLOAT16),
    }[part]
    expected = run()
    with crowded_gpu(spare_mib), capture_logs() as logs:
        assert_agree(run(), expected, tolerance)
    assert any("splitting the batch" in entry["event"] for entry in logs)
    with crowded_gpu(0), pytest.raises(Unavailable, match="GPU has no memory"):
        run()
    for _ in range(2):
        assert_agree(run(), expected, tolerance)
    assert graphs.captured


@needs_gpu
def test_a_full_gpu_loses_no_turn(models, tmp_path):
    names = {each: getattr(models, each)("default") for each in ("router", "encoder")}
    turns = list(islice(chat(2), 100))
    with Memory(MemorySettings(store=str(tmp_path), device="cuda", threshold=0, **names)) as memory:
        memory.apply(turns[:50])
        with crowded_gpu(0), pytest.raises(Unavailable, match="GPU has no memory"):
            memory.apply(turns[50:])
        memory.apply(turns[50:])
        assert sorted(each.text for each in memory.export()) == sorted(t.text for t in turns)


@needs_gpu
def test_a_graph_that_finds_no_room_is_done_without():
    graphs = cuda.Graphs(lambda values: values.repeat(1 << 20).sum(), "bert")
    values = torch.ones(16, device="cuda")
    with torch.no_grad():
        expected = graphs.function(values).item()
        with crowded_gpu(100):
            assert graphs(values).item() == expected
        assert not graphs.captured
        assert [graphs(values * n).item() for n in (1, 2, 3)] == [expected * n for n in (1, 2, 3)]
    assert graphs.captured


@needs_gpu
@profiles
def test_training_runs_on_a_gpu(models, tmp_path, profile):
    recipe = read_recipe(profile, epochs=1)
    backbone = recipe.architecture.backbone and models.reader(profile)
    frozen = {"encoder": models.encoder(profile), "backbone": backbone}
    architecture = recipe.architecture.model_copy(update=frozen)
    recipe = recipe.model_copy(update={"architecture": architecture})
    bundle = train([CORPUS / "support.jsonl"], recipe, tmp_path, TUNED)
    assert 0 < bundle.threshold < 1
    assert bundle.held_out["all"].turns > 0


@pytest.mark.skipif(GPU, reason="with a GPU, run the benchmark itself")
def test_the_benchmark_runs_at_tiny_shapes(tmp_path, models):
    command = [sys.executable, "-m", "benchmarks.gpu", "--tiny", "--out", tmp_path]
    subprocess.run([*command, "--models", models.folder], cwd=ROOT, check=True)
    results = json.loads((tmp_path / "gpu.json").read_text())["profiles"]
    assert [len(rows) for rows in results.values()] == [6, 6]
    assert all(row["batch_256"] > 0 for rows in results.values() for row in rows.values())
    assert "Random weights" in (tmp_path / "gpu.md").read_text()
