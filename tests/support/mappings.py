"""The example mappings and their sample records."""

import json
import tomllib

from tests.support.chat import ROOT

EXAMPLES = ROOT / "examples" / "sources"


def example_source(name):
    return tomllib.loads((EXAMPLES / f"{name}.toml").read_text())["sources"][0]


def samples(name):
    return [json.loads(line) for line in (EXAMPLES / f"{name}.jsonl").read_text().splitlines()]
