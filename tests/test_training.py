import hashlib
import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from memrouter.errors import SetupError
from memrouter.models.runtime import Runtime
from memrouter.routing.bundle import CARD, CONFIG, SHIPPED, WEIGHTS, read_bundle
from memrouter.routing.model import RouterModel
from memrouter.routing.router import Router
from memrouter.training.labels import as_cases, read_examples
from memrouter.training.recipe import read_recipe
from memrouter.training.split import split
from memrouter.training.train import train
from tests.support.chat import CORPUS, ask, corpus_rows, turn, write_rows
from tests.support.programs import run

CPU = Runtime.choose("cpu")
WORK = [CORPUS / "work.jsonl"]


def short_chats(tmp_path, turns=8):
    rows = [row for row in corpus_rows("support") if int(row["turn_id"]) <= turns]
    return [write_rows(tmp_path / "labels.jsonl", rows[: 6 * turns])]


def with_architecture(name, **changes):
    recipe = read_recipe(name, epochs=1)
    return recipe.model_copy(
        update={"architecture": recipe.architecture.model_copy(update=changes)}
    )


@pytest.mark.parametrize("name", ["default", "multilingual"])
def test_a_shipped_router_is_small_and_made_from_this_corpus_and_recipe(name):
    bundle = read_bundle(SHIPPED / name)
    assert sum(file.stat().st_size for file in (SHIPPED / name).iterdir()) < 10_000_000
    assert bundle.architecture == read_recipe(name).architecture
    files = {f.name: hashlib.sha256(f.read_bytes()).hexdigest() for f in CORPUS.glob("*.jsonl")}
    assert bundle.training_data == files, "train it again"


def test_the_default_router_meets_its_targets_on_group_chats_that_it_never_saw():
    from memrouter.training.train import measure

    router = Router("default", CPU)
    examples = read_examples(sorted(CORPUS.glob("*.jsonl")), router.window_size)
    unseen = [e for e in examples if e.conversation[1] in router.bundle.held_out_conversations]
    groups = [e for e in unseen if e.source in ("work", "channels")]
    judged = list(zip(groups, router.judge([e.case for e in groups]), strict=True))
    result = measure(judged, router.threshold)
    assert result.stored <= 0.70
    assert result.evidence_kept >= 0.97
    assert result.content_type_macro_f1 >= 0.65


def test_the_command_is_seeded_and_its_bundle_serves(tmp_path, open_memory):
    result = run("train", *WORK, "--out", tmp_path / "a", "--epochs", 2)
    assert result.returncode == 0, result.stderr
    again = train(WORK, read_recipe("default", epochs=2), tmp_path / "b", CPU)
    other = train(WORK, read_recipe("default", epochs=2, seed=1), tmp_path / "c", CPU)
    assert json.loads(result.stdout)["version"] == again.version != other.version
    assert again.version in (tmp_path / "a" / CARD).read_text()
    [decision] = open_memory(router=str(tmp_path / "a")).apply([turn(1, "The launch is on 3 May.")])
    assert decision.router == again.version


@pytest.mark.parametrize(("goal", "share"), [("keep_evidence", 0.9), ("store_share", 0.4)])
def test_the_threshold_meets_its_goal_on_the_validation_conversations(tmp_path, goal, share):
    bundle = train(WORK, read_recipe("default", epochs=1, **{goal: share}), tmp_path, CPU)
    parts = split(read_examples(WORK, 8), ["en"])
    names = [{example.conversation for example in part} for part in parts]
    assert sum(map(len, names)) == len(set().union(*names))
    counted = [e for e in parts.validation if goal == "store_share" or e.label.op == "ADD"]
    verdicts = Router(str(tmp_path), CPU).judge([example.case for example in counted])
    kept = sum(verdict.score >= bundle.threshold for verdict in verdicts) / len(verdicts)
    assert kept == pytest.approx(share, abs=0.03)


def test_the_threshold_allows_for_long_turns_being_judged_by_sentence(tmp_path):
    rows = corpus_rows("work")
    small_talk = " ".join(row["text"] for row in rows if row["label"]["op"] == "NOOP")[:450]
    rows = [row | {"text": f"{small_talk}. {row['text']}"} for row in rows[:400]]
    files = [write_rows(tmp_path / "labels.jsonl", rows)]
    bundle = train(files, read_recipe("default", epochs=1, store_share=0.4), tmp_path / "r", CPU)
    cases = [example.case for example in split(read_examples(files, 8), ["en"]).validation]
    verdicts = Router(str(tmp_path / "r"), CPU).judge(cases)
    kept = sum(verdict.admits(bundle.threshold) for verdict in verdicts) / len(verdicts)
    assert kept == pytest.approx(0.4, abs=0.03)


def test_the_papers_shapes_train_about_twelve_million_parameters():
    config = transformers.Qwen2Config(
        hidden_size=3584, num_attention_heads=28, num_key_value_heads=4
    )
    with torch.device("meta"):
        model = RouterModel(
            read_recipe("paper").architecture, 1024, 0, transformers.Qwen2Model(config)
        )
    assert 11.5e6 < sum(parameter.numel() for parameter in model.parameters()) < 12.5e6


@pytest.mark.parametrize("family", ["Qwen2", "Llama", "SmolLM2-135M"])
def test_the_papers_architecture_trains_and_serves(tmp_path, open_memory, family):
    backbone = f"HuggingFaceTB/{family}"
    if family in ("Qwen2", "Llama"):
        sizes = {
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_hidden_layers": 2,
            "vocab_size": 8,
        }
        heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
        config = getattr(transformers, f"{family}Config")(**sizes, **heads)
        backbone = str(tmp_path / "backbone")
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(backbone)
    out, recipe = tmp_path / "router", with_architecture("paper-small", backbone=backbone)
    train(short_chats(tmp_path), recipe, out, CPU, tmp_path / "cache")
    assert not any("layers" in name for name in load_file(out / WEIGHTS))
    assert list((tmp_path / "cache").iterdir())

    memory = open_memory(router=str(out), threshold=0)
    chat = [turn(n, f"My locker is number {n}.") for n in range(12)]
    cases = list(as_cases(chat, 60))
    together = [decision.score for decision in memory.apply(chat)]
    alone = [memory.models.router.judge([case])[0].score for case in cases[::4]]
    assert alone == pytest.approx(together[::4], abs=2e-4)
    assert ask(memory, "What is Ana's locker number?").status == "answered"


def test_history_is_cut_at_fixed_positions():
    cases = list(as_cases([turn(n, str(n)) for n in range(14)], 60))
    lines = [[chunk.count("\n") + 1 for chunk in case.context(5, 12)] for case in cases]
    assert (lines[0], lines[3], lines[10], lines[13]) == ([], [3], [5, 5], [5, 5, 3])
    assert cases[13].context(5, 12)[:2] == cases[10].context(5, 12)


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        ({"label": {"op": "KEEP"}}, r"labels.jsonl:3: label.op"),
        ({"label": {"op": "ADD"}}, r"labels.jsonl:3: label: ADD needs a content_type"),
        ({"label": None}, r"labels.jsonl:3: label: Field required"),
        ({"turn_id": "1"}, r"labels.jsonl:3: turn_id"),
        ({}, "3 or more conversations"),
    ],
)
def test_a_bad_label_file_is_refused_by_row_and_field(tmp_path, damage, named):
    rows = corpus_rows("work", 9)
    rows[2] |= damage
    with pytest.raises(SetupError, match=named):
        train(
            [write_rows(tmp_path / "labels.jsonl", rows)],
            read_recipe("default"),
            tmp_path / "r",
            CPU,
        )


def change_config(folder, **fields):
    (folder / CONFIG).write_text(json.dumps(json.loads((folder / CONFIG).read_text()) | fields))


def change_weight(folder, tensor):
    weights = {name: weight.clone() for name, weight in load_file(folder / WEIGHTS).items()}
    save_file(weights | {"op_head.bias": tensor}, folder / WEIGHTS)


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (lambda folder: change_config(folder, threshold=7), "threshold"),
        (lambda folder: change_config(folder, format_version=9), "format_version"),
        (lambda folder: (folder / WEIGHTS).unlink(), WEIGHTS),
        (lambda folder: torch.save({}, folder / WEIGHTS), "damaged"),
        (lambda folder: change_weight(folder, torch.zeros(3)), "op_head.bias does not fit"),
        (
            lambda folder: change_weight(folder, torch.tensor([torch.nan])),
            "op_head.bias is not finite",
        ),
    ],
)
def test_a_bad_bundle_is_refused_by_field(tmp_path, damage, named):
    damage(folder := shutil.copytree(SHIPPED / "default", tmp_path / "router"))
    with pytest.raises(SetupError, match=named):
        Router(str(folder), CPU)
