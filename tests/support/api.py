"""Running workers for a whole module, with the HTTP API in front of them."""

import re
import threading
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from infra.kafka.broker import free_port
from memrouter_consumer.http.listener import listen
from memrouter_consumer.http.server import serving
from memrouter_consumer.service import running
from tests.support.bench import Bench
from tests.support.chat import ROOT

ACME, BOTH, ADMIN = "acme-0123456789AB", "both-0123456789AB", "admin-0123456789A"
KEYS = {ACME: ["acme"], BOTH: ["acme", "globex"], ADMIN: ["*"]}


class Live(Bench):
    """Tests share its store, so each has tenants or conversations of its own."""

    @contextmanager
    def api(self, answers=True, memory=None, **changes):
        settings = self.settings(http_port=free_port(), **changes)
        with (
            listen(settings) as listener,
            serving(listener, settings, memory or self.memory, threading.Event(), answers),
            http_client(settings.http_port) as client,
        ):
            yield client


def http_client(port):
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False)


@pytest.fixture(scope="module")
def live(kafka, tmp_path_factory):
    with ExitStack() as stack:
        live = Live(kafka[0], tmp_path_factory.mktemp("live"), stack)
        live.memory = stack.enter_context(running(live.settings())).memory
        yield live


@pytest.fixture
def idle(kafka, tmp_path):
    """Topics that no worker reads."""
    with ExitStack() as stack:
        yield Bench(kafka[0], tmp_path, stack)


def examples(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
