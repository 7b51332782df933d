"""A router against labelled turns, for each conversation and in all.

python -m benchmarks.admission BUNDLE LABELS.jsonl
"""

import sys
from collections import defaultdict
from pathlib import Path

from memrouter.models.runtime import Runtime
from memrouter.routing.router import Router
from memrouter.training.labels import read_examples
from memrouter.training.train import Judged, measure


def main(bundle: str, labels: Path) -> None:
    router = Router(bundle, Runtime.choose())
    examples = read_examples([labels], router.window_size)
    judged = list(zip(examples, router.judge([each.case for each in examples]), strict=True))
    groups: dict[str, Judged] = defaultdict(list)
    for pair in judged:
        groups[pair[0].conversation[1]].append(pair)
    for name, pairs in (groups | {"all": judged}).items():
        unjudged = sum(not verdict.understood for _, verdict in pairs) / len(pairs)
        print(f"{name:<40}{measure(pairs, router.threshold)} unjudged={unjudged:.2f}")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
