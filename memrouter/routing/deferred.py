"""A router that loads with its first case. A rebuild that repeats every decision has none."""

from collections.abc import Sequence
from functools import cached_property

from memrouter.models.runtime import Runtime
from memrouter.routing.bundle import locate, read_bundle
from memrouter.routing.cases import Case, Judge, Verdict
from memrouter.routing.languages import load_identifier


class DeferredRouter:
    def __init__(self, name: str, runtime: Runtime) -> None:
        self._name, self._runtime = name, runtime
        bundle = read_bundle(locate(name))
        self.version, self.threshold = bundle.version, bundle.threshold
        self.window_size = bundle.architecture.window_size

    @cached_property
    def _router(self) -> Judge:
        load_identifier()
        # Imported here, so that a process that judges nothing never loads torch.
        from memrouter.routing.router import Router

        return Router(self._name, self._runtime)

    def judge(self, cases: Sequence[Case]) -> list[Verdict]:
        return self._router.judge(cases)
