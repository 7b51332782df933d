"""Keeps the garbage collector from walking the model libraries' objects again and again."""

import atexit
import gc


def freeze_heap() -> None:
    """For a process's main program, once its models are loaded. A walk takes 150 ms."""
    gc.freeze()
    # So that a batch's objects are gone before the collector looks at them.
    gc.set_threshold(50_000)
    # Extension modules complain of objects that are never freed.
    atexit.register(gc.unfreeze)
