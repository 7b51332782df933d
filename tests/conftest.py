import os
import shutil
import threading
from contextlib import ExitStack
from functools import cache
from itertools import count

import pytest
from hypothesis import HealthCheck, settings

from infra.kafka.broker import NoBroker, docker_runs, real_kafka
from memrouter.memory import Memory
from memrouter.models.runtime import Runtime
from memrouter.routing.router import Router
from memrouter.settings import MemorySettings
from tests.support.programs import eventually
from tests.support.scripted import ScriptedEndpoint

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@cache
def default_router():
    return Router("default", Runtime.choose())


@pytest.fixture
def open_memory(tmp_path):
    """Each call opens a new embedded store, unless one is named."""
    numbers = count()
    with ExitStack() as stack:

        def opener(keep_open=True, **fields):
            fields.setdefault("store", str(tmp_path / f"store-{next(numbers)}"))
            memory = Memory(MemorySettings(**fields))
            if not fields.keys() & {"router", "profile"}:
                memory.models.router = default_router()
            return stack.enter_context(memory) if keep_open else memory

        yield opener


@pytest.fixture
def memory(open_memory):
    return open_memory()


@pytest.fixture
def keeper(open_memory):
    """A memory that keeps every turn."""
    return open_memory(threshold=0)


@pytest.fixture(scope="session")
def kafka():
    try:
        with real_kafka() as broker:
            yield broker
    except NoBroker as error:
        missing(str(error))


@pytest.fixture
def bench(kafka, tmp_path):
    from tests.support.bench import Bench

    with ExitStack() as stack:
        yield Bench(kafka[0], tmp_path, stack)


@pytest.fixture(scope="session")
def qdrant_url():
    if url := os.environ.get("MEMROUTER_TEST_QDRANT_URL"):
        yield url
        return
    if not docker_runs():
        pytest.skip("a Qdrant server needs MEMROUTER_TEST_QDRANT_URL or a Docker engine")
    from testcontainers.core.container import DockerContainer

    with DockerContainer("qdrant/qdrant:v1.19.0").with_exposed_ports(6333) as container:
        eventually(lambda: b"HTTP listening" in b"".join(container.get_logs()))
        yield f"http://{container.get_container_host_ip()}:{container.get_exposed_port(6333)}"


@pytest.fixture(scope="session")
def llama_url():
    if not shutil.which("llama-server"):
        missing("a real endpoint needs llama.cpp's llama-server on PATH")
    from tests.support.llama import llama_server

    with llama_server() as url:
        yield url


@pytest.fixture
def endpoint():
    with ScriptedEndpoint() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()
