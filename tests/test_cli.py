import json
import subprocess
import sys

import pytest

from memrouter.errors import SetupError
from memrouter_consumer.settings import Settings, load_settings
from tests.support.chat import ROOT, row, write_rows
from tests.support.programs import environment, rows_of, run


@pytest.fixture(scope="module")
def ingested(tmp_path_factory):
    """A file as Windows saves it, with two bad rows among the good."""
    folder = tmp_path_factory.mktemp("cli")
    lines = [
        json.dumps(row(1, "My sister lives in Oslo. \x1b[2J[bold]")),
        "",
        "{not json, and secret",
        json.dumps(row(2, "Ich bin gegen Erdnüsse allergisch.", "Ben"), ensure_ascii=False),
        json.dumps(row(3, "secret", timestamp="Tuesday")),
        json.dumps(row(4, "ok thanks")),
    ]
    (folder / "chat.jsonl").write_text("\r\n".join(lines), encoding="utf-8-sig")
    return folder, run("ingest", "chat.jsonl", cwd=folder)


def test_ingest_stores_the_good_rows_and_names_the_bad(ingested):
    _, result = ingested
    summary = json.loads(result.stdout)
    assert (result.returncode, summary["turns"], summary["stored"], summary["refused"]) == (
        1,
        3,
        2,
        2,
    )
    assert "chat.jsonl:3: not UTF-8 JSON" in result.stderr
    assert "chat.jsonl:5: timestamp" in result.stderr
    assert "33.3% of turns" in result.stderr
    assert "--profile multilingual" in result.stderr
    assert "secret" not in result.stderr


def test_export_and_status(ingested):
    folder, _ = ingested
    assert [(m["tenant"], m["turn_id"]) for m in rows_of(run("export", cwd=folder))] == [
        ("default", "1"),
        ("default", "2"),
    ]
    assert [m["turn_id"] for m in rows_of(run("export", "--speaker", "Ben", cwd=folder))] == ["2"]
    status = json.loads(run("status", cwd=folder).stdout)
    assert (status["turns"], status["memories"], status["format_version"]) == (3, 2, 2)


@pytest.mark.parametrize("command", ["--help", "status", "export"])
def test_quick_commands_import_no_model_library(ingested, command):
    code = "from memrouter_consumer.cli import main; main()"
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", code, command],
        cwd=ingested[0],
        capture_output=True,
        text=True,
        env=environment(),
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "transformers", "ctranslate2", "tokenizers"}


def test_ask_prints_the_answer_and_its_source_as_plain_text(ingested):
    result = run("ask", "Where does Ana's sister live?", "-c", "c", cwd=ingested[0])
    answer, source = result.stdout.splitlines()
    assert answer == "Oslo"
    assert source == "  [c 1, 2024-05-08] Ana: My sister lives in Oslo.  [2J[bold]"


def test_ask_answers_a_file_in_order_invalid_rows_included(ingested):
    good = {"conversation_ids": ["c"], "question": "sister", "mode": "recall"}
    rows = [
        {"request_id": 1},
        {"request_id": 2, **good},
        {"request_id": 3},
        good,
        {"request_id": 5, **good},
    ]
    result = run("ask", "--file", "-", stdin="\n".join(map(json.dumps, rows)), cwd=ingested[0])
    assert [(a["request_id"], a["status"], a["answer"]) for a in rows_of(result)] == [
        ("1", "error", None),
        ("2", "recalled", None),
        ("3", "error", None),
        ("5", "recalled", None),
    ]
    assert (result.returncode, "-:4: request_id" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (["export", "--store", "nowhere"], "--store"),
        (["ask", "why?"], "-c ID"),
        (["ingest", "-", "--threshold", "3"], "threshold"),
        (["ingest", "-", "--timezone", "Mars/Olympus"], "timezone"),
        (["serve", "--reader-url", "http://127.0.0.1:1/v1"], "--reader"),
        (["status", "--config", "absent.toml"], "absent.toml"),
    ],
)
def test_an_error_is_one_line_that_names_the_fix(tmp_path, arguments, fix):
    result = run(*arguments, cwd=tmp_path, stdin="")
    [line] = result.stderr.splitlines()
    assert (result.returncode, result.stdout, fix in line) == (1, "", True)
    assert not list(tmp_path.iterdir())


def test_the_demo_answers_with_sources(tmp_path):
    result = run("demo", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "keep fact       Ana: Big news" in result.stdout
    assert "greyhound?\n   7 May 2024\n     [ana-ben m3" in result.stdout
    assert not list(tmp_path.iterdir())


def test_the_demo_loses_nothing_of_a_file_larger_than_its_broker(tmp_path):
    import random

    noise = random.Random(0)
    rows = [row(n, "ok", metadata={"blob": noise.randbytes(30_000).hex()}) for n in range(200)]
    file = write_rows(tmp_path / "big.jsonl", rows)
    result = run("demo", file, "--threshold", 0, "--store", tmp_path / "s")
    assert "Kept 200 of 200 turns" in result.stdout, result.stderr
    assert len(rows_of(run("export", "--store", tmp_path / "s"))) == 200


def test_flags_beat_variables_and_variables_beat_the_file(tmp_path, monkeypatch):
    file = tmp_path / "s.toml"
    file.write_text('store = "f"\nthreshold = 0.1\npartitions = 2\n[kafka]\nsasl.username = "u"\n')
    monkeypatch.setenv("MEMROUTER_STORE", "v")
    monkeypatch.setenv("MEMROUTER_THRESHOLD", "0.2")
    monkeypatch.setenv("MEMROUTER_KAFKA__SASL_PASSWORD", "hunter2")
    settings = load_settings(file, store="flag", profile=None)
    assert (settings.store, settings.threshold, settings.partitions) == ("flag", 0.2, 2)
    secrets = {key: value.get_secret_value() for key, value in settings.kafka.items()}
    assert secrets == {"sasl.username": "u", "sasl.password": "hunter2"}
    assert "hunter2" not in repr(settings)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("treshold = 0.2", "treshold"),
        ("[kafka]\nenable.auto.commit = true", "enable.auto.commit"),
        ("store =", "s.toml"),
    ],
)
def test_a_bad_settings_file_is_refused(tmp_path, text, named):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(SetupError, match=named):
        load_settings(tmp_path / "s.toml")


def test_every_setting_is_documented():
    pages = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    assert [name for name in Settings.model_fields if f"`{name}`" not in pages] == []
