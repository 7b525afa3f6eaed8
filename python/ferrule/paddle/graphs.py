"""`paddle.base.core.CUDAGraph`. As in Paddle, a process captures one graph at a time."""

import ctypes
import functools
import itertools
import weakref
from typing import Any

from ferrule.paddle import places, plugin, streams

_pool_ids = itertools.count(1)


@functools.cache
def _stand_in_for_default(index: int) -> streams.Stream:
    """Paddle's first stream can be captured, but a default one cannot."""
    return streams.Stream(index)


class Graph:
    _open: "Graph | None" = None

    def __init__(self, index: int, pool_id: int | None) -> None:
        self._stream = streams.current(index)
        self._captured = self._stream if self._stream.raw_stream else _stand_in_for_default(index)
        self._handle = ctypes.c_void_p()
        library = plugin.library()
        pool = 0 if pool_id is None or pool_id < 0 else pool_id + 1
        plugin.check(
            library.ferrule_paddle_begin_graph(
                self._captured.stream_id, pool, ctypes.byref(self._handle)
            )
        )
        self._destroy = weakref.finalize(self, library.ferrule_paddle_destroy_graph, self._handle)
        self._destroy.atexit = False

    @staticmethod
    def gen_new_memory_pool_id() -> int:
        return next(_pool_ids)

    @staticmethod
    def begin_capture(place: Any, mode: int) -> None:
        Graph.begin_capture_with_pool_id(place, mode, None)

    @staticmethod
    def begin_capture_with_pool_id(place: Any, mode: int, pool_id: int | None) -> None:
        if Graph._open:
            raise RuntimeError("(PermissionDenied) CUDA Graph can only be captured one by one.")
        Graph._open = Graph(places.index_of(place), pool_id)
        streams.set_current(Graph._open._captured)

    @staticmethod
    def end_capture() -> "Graph":
        graph, Graph._open = Graph._open, None
        if not graph:
            raise RuntimeError("(PermissionDenied) No CUDA Graph is capturing.")
        failure = plugin.library().ferrule_paddle_end_graph(graph._handle)
        streams.set_current(graph._stream)
        plugin.check(failure)
        return graph

    def replay(self) -> None:
        if not self._destroy.alive:
            raise RuntimeError("(PermissionDenied) Cannot replay the CUDA Graph after reset.")
        plugin.check(
            plugin.library().ferrule_paddle_replay_graph(self._handle, self._stream.stream_id)
        )

    def reset(self) -> None:
        plugin.check(self._destroy())

    def print_to_dot_files(self, dirname: str, flags: int) -> None:
        raise NotImplementedError("Ferrule cannot draw a graph. Use --timeline to see its work.")


def is_capturing() -> bool:
    return Graph._open is not None
