"""The Python client and the HTTP API, under `fast`, where their own cost shows most."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from http.client import HTTPConnection
from itertools import islice

from benchmarks.bench import Bench, started
from benchmarks.embedded import reply_ms
from benchmarks.ingest import decide, rate_of
from benchmarks.meters import answer_ms
from benchmarks.rows import Row
from benchmarks.workload import ordinary
from memrouter.memory import Memory
from memrouter.messages import Answer, Question, Turn
from memrouter.progress import batched
from memrouter_consumer.client import Client
from memrouter_consumer.settings import Settings

_TURNS_A_REQUEST = 100


class Http:
    """One kept-alive connection, with the two calls of the client that are measured."""

    def __init__(self, settings: Settings) -> None:
        self._connection = HTTPConnection(settings.http_host, settings.http_port, timeout=120)
        self.close = self._connection.close

    def _post(self, path: str, body: str) -> bytes:
        self._connection.request("POST", path, body.encode(), {"Content-Type": "application/json"})
        response = self._connection.getresponse()
        if response.status >= 300:
            raise RuntimeError(f"{path} gave status {response.status}")
        return response.read()

    def send(self, turns: Sequence[Turn]) -> int:
        for batch in batched(turns, _TURNS_A_REQUEST):
            self._post("/v1/events", f"[{','.join(turn.to_json() for turn in batch)}]")
        return len(turns)

    def answer(self, question: Question) -> Answer:
        return Answer.model_validate_json(self._post("/v1/recall", question.to_json()))


def interfaces(bench: Bench) -> Iterator[Row]:
    workload, settings = bench.workload, bench.service(profile="fast")
    traffic = workload.traffic(ordinary())
    questions = workload.recalls(100, [[f"c{number}"] for number in range(50)])

    def turns(amount: int) -> list[Turn]:
        return list(islice(traffic, amount))

    with started(settings, "serve"), Client(settings) as client:
        decide(settings, client.send, turns(1_000))
        with closing(Http(settings)) as http:
            posted = decide(settings, http.send, turns(workload.sized(10_000)))
        with closing(Http(settings)) as http:
            over_http = answer_ms(http.answer, questions)
        over_kafka = answer_ms(client.answer, questions)
    with Memory(settings) as memory:
        direct = reply_ms(memory, questions)

    name = f"Ingest over HTTP, `fast`, {_TURNS_A_REQUEST} turns a request, to searchable"
    yield bench.against_peer(name, rate_of(posted))
    for way, spent in (("over HTTP", over_http), ("with the Python client", over_kafka)):
        yield Row(f"Recall {way}, `fast`, no reranker, p50", spent, "ms", "in the process", direct)
