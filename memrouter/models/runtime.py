"""Where and at what precision the transformer models run."""

from dataclasses import dataclass
from typing import Any, Literal

import joblib

from memrouter.errors import SetupError
from memrouter.models.files import converted, fetch


@dataclass(frozen=True)
class Runtime:
    """int8 runs on CTranslate2, the fastest on a CPU; other precisions run on torch."""

    device: Literal["cpu", "cuda"] = "cpu"
    precision: Literal["int8", "half", "float32"] = "int8"
    threads: int = 1

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto", threads: int = 0) -> "Runtime":
        # joblib's count heeds a container's CPU quota.
        threads = threads or min(joblib.cpu_count(), 16)
        cuda = device != "cpu" and (device == "cuda" or _sees_a_gpu()) and _torch_has_cuda()
        if device == "cuda" and not cuda:
            raise SetupError("device is cuda, but torch sees no GPU; set device to auto or cpu")
        if precision == "float32":
            return cls("cuda" if cuda else "cpu", "float32", threads)
        return cls("cuda", "half", threads) if cuda else cls("cpu", "int8", threads)

    def load_int8(self, engine: str, name: str, replicas: int = 1) -> Any:
        """Replicas share the weights and divide the threads."""
        import ctranslate2

        return getattr(ctranslate2, engine)(
            str(converted(name)),
            compute_type="int8",
            inter_threads=replicas,
            intra_threads=max(1, self.threads // replicas),
        )

    def load_torch(self, model_class: str, name: str, half: str = "float16") -> Any:
        import torch
        import transformers

        transformers.logging.disable_progress_bar()
        if self.device == "cuda":
            # cuDNN's attention plans anew for every shape, and is no faster on texts this short.
            torch.backends.cuda.enable_cudnn_sdp(False)
        dtype = getattr(torch, half if self.precision == "half" else "float32")
        model = getattr(transformers, model_class).from_pretrained(fetch(name), dtype=dtype)
        return model.to(self.device).eval().requires_grad_(False)


def _sees_a_gpu() -> bool:
    """Asking CTranslate2 first spares a machine with no GPU the import of torch."""
    import ctranslate2

    return bool(ctranslate2.get_cuda_device_count())


def _torch_has_cuda() -> bool:
    import torch

    return torch.cuda.is_available()
