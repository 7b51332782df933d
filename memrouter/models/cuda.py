"""What a GPU needs around a torch model: graphs, copies that do not wait, and room."""

import gc
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar
from weakref import WeakSet

import structlog
import torch
from numpy.typing import NDArray
from torch import Tensor

from memrouter.errors import Unavailable, first_line

log = structlog.get_logger()

T = TypeVar("T")
R = TypeVar("R")

# Families known to run without reading a value back from the GPU, which would break a capture.
_CAPTURABLE = {"bert", "llama", "qwen2"}
# One for all models: a capture cannot overlap another, or the freeing of memory.
_lock = threading.Lock()


def on_device(array: NDArray[Any], device: str) -> Tensor:
    tensor = torch.from_numpy(array)
    # From pinned memory, the copy does not wait for what the GPU is still working on.
    return tensor if device == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def _out_of_memory(error: RuntimeError) -> bool:
    # Only torch's own allocator raises OutOfMemoryError; the driver and cuBLAS say it in words.
    return "out of memory" in str(error) or "ALLOC_FAILED" in str(error)


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Tensor


class Graphs:
    """Calls a function of tensors, and on a GPU replays it as a graph from a shape's second call.

    Launching a transformer's kernels one by one takes longer than running them. Callers round
    their shapes up, so that there are few graphs. Threads may share an instance: they all queue
    on the default stream, and a replay is queued whole with the copies in and out of it.
    """

    def __init__(self, function: Callable[..., Tensor], family: str) -> None:
        self.function, self._capturable = function, family in _CAPTURABLE
        self.captured: dict[tuple[torch.Size, ...], _Captured] = {}
        self._stream: torch.cuda.Stream | None = None
        with _lock:
            _everyone.add(self)

    def __call__(self, *inputs: Tensor) -> Tensor:
        if not (self._capturable and inputs[0].is_cuda) or torch.is_grad_enabled():
            return self.function(*inputs)
        shapes = tuple(each.shape for each in inputs)
        with _lock, torch.inference_mode():
            if known := self.captured.get(shapes):
                for target, source in zip(known.inputs, inputs, strict=True):
                    target.copy_(source)
                known.graph.replay()
                return known.output.clone()
            # Also the warm-up that a capture needs.
            output = self.function(*inputs)
            try:
                self.captured[shapes] = self._capture([each.clone() for each in inputs])
            except RuntimeError as error:
                # With no room for a graph, the answer still stands.
                if not _out_of_memory(error):
                    raise
            return output

    def _capture(self, inputs: list[Tensor]) -> _Captured:
        # Replays take turns, so all of a model's graphs can work in the same memory.
        pool = next((each.graph.pool() for each in self.captured.values()), None)
        self._stream = self._stream or torch.cuda.Stream()
        graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        # Not `torch.cuda.graph`, which waits for the whole device and empties its cache.
        with torch.cuda.stream(self._stream):
            graph.capture_begin(pool, capture_error_mode="thread_local")
            # Collecting a discarded model's graphs now would spoil this one.
            gc.disable()
            try:
                return _Captured(graph, inputs, self.function(*inputs))
            finally:
                if collecting:
                    gc.enable()
                graph.capture_end()


_everyone: WeakSet[Graphs] = WeakSet()


def release_graphs() -> None:
    """Gives their memory back. They are captured again as they are needed."""
    with _lock:
        for graphs in _everyone:
            graphs.captured.clear()
        gc.collect()
        torch.cuda.empty_cache()


def halving(run: Callable[[Sequence[T]], R], items: Sequence[T], retry: bool = True) -> list[R]:
    """`run` on all the items or, where the GPU runs out of memory, on each part in order."""
    try:
        return [run(items)]
    except RuntimeError as error:
        if not _out_of_memory(error):
            raise
        cause = first_line(error)
    # Outside the handler, whose traceback holds on to the failed attempt's tensors.
    release_graphs()
    log.warning("the GPU ran out of memory; splitting the batch", size=len(items), cause=cause)
    if not retry:
        raise Unavailable("the GPU has no memory left for even one text; free some, or use the CPU")
    if len(items) == 1:
        return halving(run, items, retry=False)
    middle = len(items) // 2
    return halving(run, items[:middle]) + halving(run, items[middle:])
