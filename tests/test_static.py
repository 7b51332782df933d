import numpy as np
import pytest
from hypothesis import given, strategies

from memrouter.errors import SetupError
from memrouter.models.static import WordAverager
from memrouter.profiles import E5
from memrouter.retrieval.fusion import Weights
from tests.support.chat import ids, recall, turn


@pytest.fixture(scope="module")
def encoder():
    return WordAverager(E5)


@given(strategies.lists(strategies.text(), min_size=1, max_size=5))
def test_any_text_gets_a_unit_vector_whatever_shares_its_batch(encoder, texts):
    together = encoder.encode(texts)
    assert np.allclose(np.linalg.norm(together, axis=1), 1, atol=1e-5)
    assert (together[0] == encoder.encode(texts[:1])[0]).all()


def test_the_table_is_the_one_that_existing_stores_were_written_with(encoder):
    [vector] = encoder.encode(["Ana: I adopted a greyhound in Zürich"])
    assert vector[[0, 63, 127]] == pytest.approx([0.0917, 0.1341, 0.128], abs=1e-4)


def test_the_fast_profile_finds_a_memory_that_shares_no_word_with_the_question(open_memory):
    memory = open_memory(profile="fast", threshold=0)
    memory.retriever.weights = Weights(router=0)  # Leaves only the vectors to tell them apart.
    said = ["The rent is due soon.", "We adopted a puppy.", "My violin needs strings."]
    memory.apply([turn(10 * n, text) for n, text in enumerate(said)])
    assert ids(recall(memory, "dog", rerank=False))[0] == "10"
    assert ids(recall(memory, "cello", rerank=False))[0] == "20"


def test_a_fast_store_refuses_the_encoder_that_its_table_comes_from(open_memory, tmp_path):
    store = str(tmp_path / "fast")
    open_memory(keep_open=False, store=store, profile="fast").close()
    with pytest.raises(SetupError, match="vectors come from"):
        open_memory(store=store, encoder=E5)
