"""Runs the examples of the README and of the pages on operations and messages."""

import json
import shlex

import jsonschema
import pytest

from memrouter_consumer.schemas import generate
from tests.support.api import examples
from tests.support.programs import rows_of, run


def blocks(page, language):
    return "".join(examples(page, language)).splitlines()


def commands(page):
    lines = (line for line in blocks(page, "sh") if line.startswith("memrouter "))
    return [shlex.split(line, comments=True)[1:] for line in lines]


@pytest.mark.kafka
def test_the_commands_of_the_readme_and_of_operations_work(bench, tmp_path):
    (tmp_path / "chat.jsonl").write_text(blocks("../README.md", "json")[0])
    fields, outputs = {}, []
    for arguments in commands("../README.md") + commands("operations.md"):
        if arguments[0] == "serve":
            fields = bench.fields
            server = bench.serve()
        elif arguments[0] == "export":
            # It needs the embedded store to itself.
            server.terminate()
            assert server.wait(120) == 0
            assert rows_of(run(*arguments, **fields)) == []
        else:
            if "--standby" in arguments:
                arguments += ["--store", fields["store"]]
            result = run(*arguments, cwd=tmp_path, **fields)
            assert result.returncode == 0, (arguments, result.stderr)
            outputs.append(result.stdout)
            if arguments[0] == "publish":
                bench.wait_for(bench.topics.decisions, 1)
    assert [output.splitlines()[0] for output in (outputs[1], outputs[3])] == ["7 May 2024"] * 2
    assert json.loads(outputs[4])["changed"] == 1


def test_each_example_message_fits_a_schema():
    schemas = [json.loads(text) for name, text in generate().items() if "schema" in name]
    examples = blocks("messages.md", "json")
    assert len(examples) > 5
    for example in map(json.loads, examples):
        assert any(jsonschema.Draft202012Validator(each).is_valid(example) for each in schemas)


def test_downloaded_models_need_no_network(tmp_path, monkeypatch):
    assert json.loads(run("download", "--profile", "fast").stdout)["profile"] == "fast"
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (tmp_path / "chat.jsonl").write_text(blocks("../README.md", "json")[0])
    assert run("ingest", "chat.jsonl", "--profile", "fast", cwd=tmp_path).returncode == 0
    assert run("ask", "What did Ana adopt?", "-c", "c1", cwd=tmp_path).stdout.count("dog") == 2
