"""LoCoMo's token F1, and intervals around a mean."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np
from nltk.stem import PorterStemmer

_stem = cache(PorterStemmer().stem)
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def _tokens(text: str) -> Counter[str]:
    words = re.sub(r"\b(a|an|the|and)\b", " ", text.lower().translate(_NO_PUNCTUATION))
    return Counter(map(_stem, words.split()))


def token_f1(answer: str, gold: str) -> float:
    said, wanted = _tokens(answer), _tokens(gold)
    shared = (said & wanted).total()
    return 2 * shared / (said.total() + wanted.total()) if shared else 0.0


def answer_f1(answer: str | None, gold: str, category: str) -> float:
    """A declined question scores 0."""
    if answer is None:
        return 0.0
    if category == "multi-hop":
        items = answer.split(",")
        return float(np.mean([max(token_f1(i, part) for i in items) for part in gold.split(",")]))
    return token_f1(answer, gold.split(";")[0] if category == "open-domain" else gold)


def bootstrap_interval(values: Sequence[float]) -> tuple[float, float]:
    """The 95% interval of the mean, from 1,000 seeded resamples."""
    means = np.random.default_rng(0).choice(values, (1000, len(values))).mean(axis=1)
    low, high = np.quantile(means, [0.025, 0.975])
    return float(low), float(high)
