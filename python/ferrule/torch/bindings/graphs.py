"""The base classes of `torch.cuda.CUDAGraph` and `torch.accelerator.Graph`."""

import ctypes
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from ferrule.torch import adapter, slot
from ferrule.torch.bindings import pools
from ferrule.unsupported import unsupported

_ERROR_MODES = ("global", "thread_local", "relaxed")
_Callback = ctypes.CFUNCTYPE(ctypes.c_bool)
# Its `failure` is what a call in the graph has raised, which cannot pass through C.
_replay = threading.local()


def _needs_nvidia(self: object, *arguments: object) -> NoReturn:
    raise unsupported("that needs a graph of NVIDIA's driver; Ferrule's are its own")


class Capture:
    """Owns the runtime's graph. Subclasses of GraphBase have a `__del__` of their own."""

    def __init__(self, pool: tuple[int, int]) -> None:
        self.device = slot.module().current_device()
        self.stream = slot.module().current_stream()
        self.pool = pool
        self.handle = adapter.fetch("graph_begin", *pool)
        self.is_under_way = True
        self.is_whole = False
        self.retained_pools: dict[tuple[int, int], pools.Retained] = {}
        self.kept: list[object] = []  # For replays to use.
        # For each stream of a library's own, what must live until each event on it is awaited.
        self.unjoined: defaultdict[Any, dict[Any, object]] = defaultdict(dict)

    def add_call(self, work: Callable[[], object], used: Sequence[Any]) -> None:
        """Each replay does `work` at this point, once it has checked the memory of `used`."""

        def call() -> bool:
            try:
                work()
            except BaseException as error:
                _replay.failure = error
                return False
            return True

        self.kept.append(callback := _Callback(call))
        tensors = (ctypes.c_void_p * len(used))(*(tensor._cdata for tensor in used))
        adapter.call("capture_python", callback, tensors, len(used))

    def end(self) -> None:
        self.is_under_way = False
        self.unjoined.clear()
        _capturing.pop(self.handle, None)
        adapter.call("graph_end", self.handle)
        self.is_whole = True

    def __del__(self) -> None:
        # Half-built, abandoned, in a forked child, or with the interpreter going down.
        with suppress(AttributeError, TypeError, RuntimeError):
            try:
                if self.is_under_way:
                    self.end()
            finally:
                adapter.call("graph_destroy", self.handle)


class GraphBase:
    __capture: Capture | None = None
    __generators: tuple[Any, ...] = ()

    def __new__(cls, keep_graph: bool = False, num_rng_states: int = 8) -> Any:
        return super().__new__(cls)

    def __init__(self, keep_graph: bool = False, num_rng_states: int = 8) -> None:
        pass

    def capture_begin(
        self, pool: tuple[int, int] | None = None, capture_error_mode: str = "global"
    ) -> None:
        if capture_error_mode not in (*_ERROR_MODES, "default"):
            raise RuntimeError(
                "Unknown capture error mode. Expected `global`, `thread_local`, or `relaxed`, got "
                + capture_error_mode
            )
        if self.__capture:
            raise RuntimeError(
                "This CUDAGraph instance already owns a captured graph. To capture a new graph, "
                "create a new instance."
            )
        self.__capture = Capture(pool if pool and any(pool) else pools.new_pool_id(False))
        _capturing[self.__capture.handle] = self
        for generator in self.__generators:
            adapter.call("register_generator", self.__capture.handle, generator._cdata)

    @staticmethod
    def get_currently_capturing_graph() -> "GraphBase":
        graph = _capturing.get(adapter.fetch("capturing_graph"))
        if graph is None:
            raise RuntimeError("The current stream is not currently capturing.")
        return graph

    def _under_way(self, method: str) -> Capture:
        if not self.__capture or not self.__capture.is_under_way:
            raise RuntimeError(f"Called CUDAGraph::{method} without a capture under way.")
        return self.__capture

    def _retain_pool(self, pool: tuple[int, int]) -> None:
        capture = self._under_way("retain_pool")
        if pool != capture.pool and pool not in capture.retained_pools:
            capture.retained_pools[pool] = pools.Retained(capture.device, pool)

    def _capture_external_event(self, event: Any, is_wait: bool) -> None:
        self._under_way("capture_event").kept.append(event)
        adapter.call("capture_event", event.event_id, is_wait)

    def capture_end(self) -> None:
        capture = self._under_way("capture_end")
        if slot.module().current_stream() != capture.stream:
            raise RuntimeError("Capture must end on the same stream it began on.")
        capture.end()

    # Later releases end a capture in two steps.
    capture_end_pre = capture_end

    def __whole(self, method: str) -> Capture:
        if not self.__capture or not self.__capture.is_whole:
            raise RuntimeError(
                f"Called CUDAGraph::{method} without a preceding successful capture."
            )
        return self.__capture

    def capture_end_post(self) -> None:
        self.__whole("capture_end_post")

    def instantiate(self) -> None:
        """A captured graph is ready as it is."""
        self.__whole("instantiate")

    @property
    def _has_graph_exec(self) -> bool:
        return bool(self.__capture and self.__capture.is_whole)

    def register_generator_state(self, generator: Any) -> None:
        """From PyTorch 2.14, a captured op registers its generator's state by itself."""
        if generator.device.type != slot.NAME:
            raise RuntimeError(f"Expected a {slot.TITLE} Generator, got one on {generator.device}")
        self.__generators += (generator.graphsafe_get_state(),)

    def _get_rng_state_buffers(self) -> list[Any]:
        """A replay reads its generators on the host."""
        return []

    def replay(self) -> None:
        capture = self.__whole("replay")
        try:
            adapter.call("graph_replay", capture.handle, capture.device)
        except RuntimeError:
            if "failure" not in vars(_replay):
                raise
            raise vars(_replay).pop("failure") from None

    def pool(self) -> tuple[int, int]:
        return self.__whole("pool()").pool

    def pools(self) -> list[tuple[int, int]]:
        capture = self.__whole("pools()")
        retained = capture.retained_pools.items()
        return [capture.pool, *(pool for pool, user in retained if not user.is_on_host)]

    def reset(self) -> None:
        self.__capture = None

    raw_cuda_graph = raw_cuda_graph_exec = set_raw_cuda_graph_exec = _needs_nvidia
    enable_debug_mode = debug_dump = _needs_nvidia
    begin_capture_to_if_node = begin_capture_to_while_node = _needs_nvidia
    end_capture_to_conditional_node = set_conditional_handle_for_current_node = _needs_nvidia


# By the runtime's handle.
_capturing: weakref.WeakValueDictionary[int, GraphBase] = weakref.WeakValueDictionary()


def current_capture() -> Capture:
    return GraphBase.get_currently_capturing_graph()._under_way("current_capture")


def is_capturing() -> bool:
    return bool(adapter.fetch("capturing_graph"))


BINDINGS = {
    "_CUDAGraph": GraphBase,
    "_acceleratorGraph": GraphBase,
    "_cuda_isCurrentStreamCapturing": is_capturing,
}
