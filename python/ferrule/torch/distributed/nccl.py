"""`ProcessGroupNCCL`: a Gloo backend of its own, and the lanes that order its use."""

from __future__ import annotations

import atexit
import contextlib
import copy
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable
from concurrent import futures
from datetime import timedelta
from typing import Any, NoReturn

import torch
from torch._C import _distributed_c10d as c10d

from ferrule.torch import slot
from ferrule.torch.bindings.nccl import VERSION
from ferrule.torch.distributed import capturing, deadlocks, network, ordering
from ferrule.torch.distributed.communicator import Communicator
from ferrule.torch.distributed.deadlocks import Call
from ferrule.torch.distributed.lanes import Action, Job, Lane
from ferrule.torch.distributed.messages import Message, Messenger
from ferrule.torch.distributed.nccl_options import DEFAULT_TIMEOUT, NCCLConfig, Options
from ferrule.unsupported import unsupported

# How long calls that nobody waited for get at exit. On a GPU they would have run by then.
_EXIT_SECONDS = 5.0
_uids = itertools.count()

# C++ keeps only its own half of a backend alive.
_open_backends: set[ProcessGroupNCCL] = set()


@dataclasses.dataclass
class _Batch:
    job: Job = dataclasses.field(default_factory=Job)
    device_index: int | None = None
    messages: list[Message] = dataclasses.field(default_factory=list)
    collectives: list[Job] = dataclasses.field(default_factory=list)
    captured: list[capturing.Call] = dataclasses.field(default_factory=list)


def _unused_part(store: Any, rank: int) -> Any:
    """A group that is made again under the same name must not find its old addresses."""
    return c10d.PrefixStore(f"life {store.add(f'lives of {rank}', 1)}", store)


class ProcessGroupNCCL(c10d.ProcessGroupGloo):
    __module__ = "torch.distributed.distributed_c10d"

    NCCL_CTA_POLICY_DEFAULT, NCCL_CTA_POLICY_EFFICIENCY, NCCL_CTA_POLICY_ZERO = range(3)
    NCCLConfig = NCCLConfig
    Options = Options
    options: Any = None
    is_second_generation = False
    supports_coalescing = True
    supports_splitting = True

    def __init__(self, store: Any, rank: int, size: int, options: Any = DEFAULT_TIMEOUT) -> None:
        if isinstance(options, timedelta):
            timeout, options = options, Options()
            options._timeout = timeout
        if options.encryption_psk or getattr(options, "enable_reconfigure", False):
            raise unsupported(
                "encryption_psk and enable_reconfigure need NVIDIA's NCCL; Ferrule's nccl backend "
                "runs on Gloo"
            )
        gloo_options = c10d.ProcessGroupGloo._Options()
        gloo_options._timeout = options._timeout
        gloo_options._devices = [network.choose_device(store)]
        gloo_options._threads = 1
        store = _unused_part(store, rank)
        super().__init__(store, rank, size, gloo_options)
        self.options = options
        self.uid = next(_uids)
        self.split_count = 0
        self.global_ranks = list(getattr(options, "global_ranks_in_group", ()))
        if len(self.global_ranks) != size:
            self.global_ranks = list(range(size))
        self.communicator = Communicator(super(), rank, size, self.is_second_generation)
        self.batch: _Batch | None = None
        self._seat = deadlocks.Seat(store, rank, self._fail)
        self._messenger = Messenger(self.communicator, self._seat, self.global_ranks)
        self._lanes: dict[object, Lane] = {None: Lane()}
        self._greeting: Job | None = None
        self._own_group: Any = None
        self._eager_device: torch.device | None = None
        self._has_checked_devices = False
        self._extra_time = self._unclaimed_time = timedelta()
        self._failure: Exception | None = None
        _open_backends.add(self)

    def _lane(self, key: object) -> Lane:
        """None names the group's own lane, and a rank that of the messages with it."""
        if key not in self._lanes:
            self._lanes[key] = Lane()
        return self._lanes[key]

    def _check_health(self) -> None:
        if self._failure:
            raise copy.copy(self._failure)

    def _submit(
        self, index: int, action: Action, call: Call, key: object = None, job: Job | None = None
    ) -> Job:
        self._check_health()
        lane, job, greeting = self._lane(key), job or Job(), self._greeting

        def run() -> None:
            if greeting and not greeting.done():
                futures.wait([greeting])
            try:
                if not self._failure:
                    action()
                    return
            except torch._C._DistBackendError as error:
                self._failure = self._failure or copy.copy(error)
            except RuntimeError as error:
                self._failure = self._failure or torch._C._DistBackendError(
                    self._seat.verdict()
                    or f"NCCL error on rank {self.rank()} of {self.size()}: {error}"
                )
            raise copy.copy(self._failure)

        self._seat.enter(job, call, [earlier for earlier in (greeting, lane.latest) if earlier])
        if claimed := self._unclaimed_time:
            self._unclaimed_time = timedelta()
            job.add_done_callback(lambda _: self._extend_timeout(-claimed))
        return lane.submit(index, run, job)

    def submit_collective(self, index: int, action: Action, title: str, needs_all: bool) -> Job:
        step = self._seat.next_step("collective")
        peers = [peer for peer in range(self.size()) if needs_all and peer != self.rank()]
        needs = [(self._seat.name_of(peer), *step[1:]) for peer in peers]
        text = f"rank {self.global_ranks[self.rank()]}'s {title}"
        job = self._submit(index, action, Call(text, [step], needs))
        if self.batch:
            self.batch.device_index = index
            self.batch.collectives.append(job)
        return job

    def _has_lanes_for_pairs(self) -> bool:
        """A group that was connected eagerly runs even its messages on its one stream."""
        return self._eager_device is None

    def lane_for(self, message: Message) -> int | None:
        """Of a message outside a batch."""
        if message.peer == self.rank():
            raise ValueError("a rank can send to itself only within batch_isend_irecv")
        return message.peer if self._has_lanes_for_pairs() else None

    def submit_message(self, index: int, message: Message) -> Job:
        self._check_health()
        if message.is_send:
            self._lane("delivery")  # No thread can be started at exit.
        if self.batch:
            self.batch.device_index = index
            self.batch.messages.append(message)
            return self.batch.job
        key = self.lane_for(message)
        action, call = self._messenger.plan([message], key)
        if key not in self._lanes:
            # NCCL's host waits for the peer here, so nothing that is called later can start.
            greeting = self._messenger.plan_greeting(message.peer, call)
            self._greeting = self._submit(index, *greeting, key)
        return self._submit(index, action, call, key)

    def capture(self, call: capturing.Call, message: Message | None, is_async: bool) -> Job:
        self._check_health()
        if self.batch:
            self.batch.captured.append(call)
            return self.batch.job
        lane = None if message is None else self.lane_for(message)
        return capturing.add(self, lane, call.start, [call], is_async, Job())

    def _replay_batch(self, starts: list[capturing.Start]) -> Job:
        self._group_start()
        try:
            for start in starts:
                start()
        finally:
            job = self.end_batch()
        return job

    def end_batch(self) -> Job:
        batch, self.batch = self.batch or _Batch(), None
        if batch.captured:
            replay = functools.partial(self._replay_batch, [call.start for call in batch.captured])
            return capturing.add(self, None, replay, batch.captured, True, batch.job)
        if batch.device_index is None:
            batch.job.set_result(None)
            return batch.job
        ordering.note_batch(batch.job, [*batch.collectives, batch.job])
        action, call = self._messenger.plan(batch.messages, None)
        return self._submit(batch.device_index, action, call, job=batch.job)

    def use_device(self, index: int) -> None:
        """This backend takes tensors of any device."""

    def check_devices(self, index: int) -> Job | None:
        if self._has_checked_devices:
            return None
        self._has_checked_devices = True
        check = functools.partial(self.communicator.refuse_shared_devices, index)
        return self.submit_collective(index, check, "first collective", needs_all=True)

    def _unfinished(self) -> list[Job]:
        return [job for lane in list(self._lanes.values()) for job in lane.unfinished()]

    def _fail(self, error: Exception) -> None:
        self._failure = self._failure or error
        for lane in list(self._lanes.values()):
            lane.fail(self._failure)
        if self.communicator.gloo is not None:
            self.communicator.sever()

    def _aborted(self) -> Exception:
        error: Exception = torch._C._DistBackendError(
            f"NCCL communicator was aborted on rank {self.rank()}."
        )
        return error

    def _deliver(self) -> None:
        if not self._failure and (delivery := self._messenger.plan_delivery()):
            with contextlib.suppress(torch._C._DistBackendError):
                deadlocks.wait(self._submit(-1, *delivery, "delivery"), is_parting=True)

    def leave(self) -> None:
        """The process is ending, and no lane may be inside Gloo when the interpreter does."""
        if not self._failure:
            futures.wait(self._unfinished(), _EXIT_SECONDS)
        self._greeting = None  # It may never end.
        self._deliver()
        if self._unfinished():
            self.abort()

    def abort(self) -> None:
        self._fail(self._aborted())
        while self._lanes:
            self._lanes.popitem()[1].close()
        self._seat.leave()
        self._messenger.close()
        self.communicator.gloo = None
        self._own_group = None
        _open_backends.discard(self)

    def shutdown(self) -> None:
        was_healthy = not self._failure
        for job in self._unfinished():
            with contextlib.suppress(torch._C._DistBackendError):
                deadlocks.wait(job)
        verdict = self._seat.verdict() if was_healthy and self._failure else ""
        self._deliver()
        self.abort()
        if verdict:  # Nobody has waited for those calls, so nobody has been told.
            raise torch._C._DistBackendError(verdict)

    def as_group(self) -> Any:
        if self._own_group is None:
            group = c10d.ProcessGroup(c10d.HashStore(), self.rank(), self.size())
            group.bound_device_id = getattr(self, "bound_device_id", None)
            group._register_backend(slot.device(), group.BackendType.NCCL, self)
            group._set_default_backend(group.BackendType.NCCL)
            self._own_group = group
        return self._own_group

    def name(self) -> str:
        return slot.COLLECTIVES

    def eager_connect_single_device(self, device: torch.device) -> None:
        self.use_device(device.index)
        self._eager_device = device
        if job := self.check_devices(device.index):
            deadlocks.wait(job)

    def make_child(self, store: Any, rank: int, size: int, options: Any) -> ProcessGroupNCCL:
        child = type(self)(store, rank, size, options)
        if self._eager_device is not None:
            child.eager_connect_single_device(self._eager_device)
        return child

    def perform_nocolor_split(self, device: torch.device) -> None:
        """Only the members of a new group have anything to do."""

    def comm_split_count(self) -> int:
        return self.split_count

    def _is_initialized(self) -> bool:
        return self._has_checked_devices

    def _group_start(self) -> None:
        self.batch = _Batch()

    def _group_end(self) -> None:
        self.end_batch()

    def set_timeout(self, timeout: timedelta) -> None:
        self.options._timeout = timeout
        self._extend_timeout(timedelta())

    _set_default_timeout = set_timeout

    def _extend_timeout(self, time: timedelta) -> None:
        self._extra_time += time
        super()._set_default_timeout(self.options._timeout + self._extra_time)

    def _add_ephemeral_timeout(self, timeout: timedelta) -> None:
        """It lasts until the next call has ended."""
        self._unclaimed_time += timeout
        self._extend_timeout(timeout)

    def get_error(self) -> Any:
        if not self._failure:
            return c10d.ErrorType.SUCCESS
        is_timeout = "Timed out" in str(self._failure)
        return c10d.ErrorType.TIMEOUT if is_timeout else c10d.ErrorType.COMM_ERROR

    @staticmethod
    def get_build_nccl_version() -> tuple[int, int, int]:
        return VERSION

    get_runtime_nccl_version = get_build_nccl_version

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise unsupported("this needs NVIDIA's NCCL; Ferrule's nccl backend runs on Gloo")

    register_mem_pool = deregister_mem_pool = _comm_ptr = _refuse
    _start_time_estimate = _end_time_estimate = _refuse


def _through_group(name: str) -> Callable[..., Any]:
    return lambda backend, *args, **kwargs: getattr(backend.as_group(), name)(*args, **kwargs)


# Called on the backend itself, these would hand device memory straight to Gloo.
for _name in dir(c10d.Backend):
    _is_collective = _name.lstrip("_").startswith(
        ("all", "barrier", "broadcast", "gather", "recv", "reduce", "scatter", "send")
    )
    if _is_collective and hasattr(c10d.ProcessGroup, _name):
        setattr(ProcessGroupNCCL, _name, _through_group(_name))


@atexit.register
def leave_all() -> None:
    for backend in sorted(_open_backends, key=lambda backend: backend.uid):
        backend.leave()


os.register_at_fork(after_in_child=_open_backends.clear)


def backend_of(group: Any) -> ProcessGroupNCCL | None:
    if not any(device.type == slot.NAME for device in group._device_types):
        return None
    backend = group._get_backend(slot.device())
    backend = getattr(backend, "wrapped_pg", backend)  # Under TORCH_DISTRIBUTED_DEBUG=DETAIL.
    return backend if isinstance(backend, ProcessGroupNCCL) else None


def split_group(
    parent: Any,
    ranks: list[int],
    timeout: timedelta | None = None,
    opts: Any = None,
    group_name: str | None = None,
    group_desc: str | None = None,
    device_types: list[torch.device] | None = None,
) -> Any:
    """`ProcessGroup.split_group`, for a parent that has an nccl backend."""
    source = backend_of(parent)
    assert source is not None
    source.split_count += 1
    if parent.rank() not in ranks:
        return None
    rank, size = ranks.index(parent.rank()), len(ranks)
    name = group_name or f"{parent.group_name}:split:{source.split_count}:{ranks}"
    # Not by name, on which ranks disagree once they belong to different groups.
    store = _unused_part(c10d.PrefixStore(f"split {ranks}", parent.get_group_store()), rank)
    options = copy.copy(opts if isinstance(opts, Options) else source.options)
    options._timeout = timeout or options._timeout
    options.global_ranks_in_group = [source.global_ranks[member] for member in ranks]
    group = c10d.ProcessGroup(store, rank, size)
    group.bound_device_id = parent.bound_device_id
    kinds = c10d.ProcessGroup.BackendType
    for device in sorted(device_types or parent._device_types, key=str):
        own_store = c10d.PrefixStore(f"{device.type}/", store)
        if device.type == slot.NAME:
            kind, backend = kinds.NCCL, source.make_child(own_store, rank, size, options)
        else:
            kind = kinds.GLOO
            backend = c10d.ProcessGroupGloo(own_store, rank, size, options._timeout)
        group._register_backend(device, kind, backend)
        group._set_default_backend(kind)
    group._set_group_name(name)
    group._set_group_desc(group_desc or f"{parent.group_desc}:split:{source.split_count}")
    return group
