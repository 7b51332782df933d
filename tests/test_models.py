"""The tuned paths agree with float32."""

import numpy as np
import pytest
import torch

from memrouter.errors import SetupError
from memrouter.models.encoders import CrossEncoder, SentenceEncoder
from memrouter.models.generator import Generator
from memrouter.models.runtime import Runtime
from memrouter.profiles import PROFILES
from tests.support.chat import corpus_rows

DEFAULT = PROFILES["default"]
EXACT = Runtime("cpu", "float32")
TEXTS = [row["text"] for row in corpus_rows("friends", 12)] + ["ok", "ok"]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
tuned = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


@tuned
def test_batched_vectors_agree_with_float32_one_at_a_time(device):
    exact = SentenceEncoder(DEFAULT.encoder.model, EXACT)
    expected = np.vstack([exact.encode([text]) for text in TEXTS])
    vectors = SentenceEncoder(DEFAULT.encoder.model, Runtime.choose(device)).encode(TEXTS)
    assert (vectors * expected).sum(1).min() > 0.99
    assert exact.encode(TEXTS) == pytest.approx(expected, abs=1e-5)


@tuned
def test_reranking_agrees_with_float32(device):
    scores = [
        CrossEncoder(DEFAULT.reranker, runtime).score("What did Denise buy?", TEXTS)
        for runtime in (EXACT, Runtime.choose(device))
    ]
    assert scores[1] == pytest.approx(scores[0], abs=0.6)


@tuned
def test_reading_agrees_with_float32(device):
    prompts = [
        "Ana lives in Oslo. Where does Ana live?",
        "Read this and answer the question. Ben paid 450 euros for a kiln. Who paid?",
    ]
    exact, quick = (
        Generator(DEFAULT.reader, runtime).generate(prompts, 12)
        for runtime in (EXACT, Runtime.choose(device))
    )
    assert [reply.text for reply in quick] == [reply.text for reply in exact]
    assert [r.log_probability for r in quick] == pytest.approx(
        [r.log_probability for r in exact], abs=0.3
    )


def test_a_model_that_cannot_be_had_is_named():
    with pytest.raises(SetupError, match="/no/such/model"):
        SentenceEncoder("/no/such/model", EXACT)
