"""Device memory shared between processes, as CUDA's IPC shares it.

A sender moves the pages under a storage into one sparse file in memory, which receivers map. Each
sending takes a ticket, a byte of that file, which its receiver marks when it has finished. The
block returns to the allocator once its storage is gone and all its tickets are marked.
"""

import contextlib
import dataclasses
import functools
import itertools
import mmap
import os
import threading
import uuid
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from ferrule import _core
from ferrule.torch import adapter, slot
from ferrule.unsupported import unsupported

_FIRST_TICKET = 1 << 48  # Past every address, since a page's offset is its address.
_OUTSTANDING, _RETURNED = b"\0", b"\1"


def _pages_under(address: int, size_bytes: int) -> range:
    return range(address - address % mmap.PAGESIZE, -(-(address + size_bytes) & -mmap.PAGESIZE))


@dataclasses.dataclass(eq=False)
class _Loan:
    keeper: Any  # The storage that owns the block.
    pages: range
    tickets: list[int] = dataclasses.field(default_factory=list)


class _Lender:
    def __init__(self) -> None:
        name = f"ferrule-{uuid.uuid4().hex}"
        self._pid = os.getpid()
        self._file = os.memfd_create(name)
        os.ftruncate(self._file, 2 * _FIRST_TICKET)
        self.handle = f"{self._pid} {self._file} {name}".encode()
        self._tickets = itertools.count(_FIRST_TICKET)
        self._lock = threading.Lock()
        self._loans: set[_Loan] = set()
        self._by_storage: dict[tuple[int, int], _Loan] = {}
        self._orphans: set[_Loan] = set()  # Those whose storage is gone.

    def _unlent(self, pages: range) -> Iterator[tuple[int, int]]:
        """The parts of `pages` that are in no loan, each as an address and a size."""
        start = pages.start
        near = [loan.pages for loan in self._loans if loan.pages.start < pages.stop]
        for lent in sorted((each for each in near if each.stop > start), key=lambda r: r.start):
            if lent.start > start:
                yield start, lent.start - start
            start = max(start, lent.stop)
        if start < pages.stop:
            yield start, pages.stop - start

    def lend(self, storage: Any) -> int:
        """Returns a ticket."""
        self.collect()
        key = storage._cdata, storage.data_ptr()
        with self._lock:
            if key not in self._by_storage:
                loan = _Loan(torch.UntypedStorage(), _pages_under(key[1], storage.nbytes()))
                for address, size_bytes in self._unlent(loan.pages):
                    _core.pages_share(self._file, address, size_bytes)
                adapter.call("hand_over_memory", storage._cdata, loan.keeper._cdata)
                self._loans.add(loan)
                self._by_storage[key] = loan
                weakref.finalize(storage, self._orphan, key).atexit = False
            tickets = self._by_storage[key].tickets
            tickets[:] = [*filter(self._is_outstanding, tickets), next(self._tickets)]
            return tickets[-1]

    def _is_outstanding(self, ticket: int) -> bool:
        return os.pread(self._file, 1, ticket) == _OUTSTANDING

    def _orphan(self, key: tuple[int, int]) -> None:
        if os.getpid() != self._pid:
            return
        loan = self._by_storage.pop(key)
        self._orphans.add(loan)
        # The garbage collector may have interrupted a thread that holds the lock.
        if self._lock.acquire(blocking=False):
            try:
                self._reclaim(loan)
            finally:
                self._lock.release()

    def _reclaim(self, loan: _Loan) -> None:
        if loan in self._orphans and not any(map(self._is_outstanding, loan.tickets)):
            self._orphans.remove(loan)
            self._loans.remove(loan)
            for address, size_bytes in self._unlent(loan.pages):
                _core.pages_withdraw(self._file, address, size_bytes)
            loan.keeper = None

    def collect(self) -> None:
        with self._lock:
            for loan in self._orphans.copy():
                self._reclaim(loan)


_lenders: dict[int, _Lender] = {}  # By process, since a fork has none of its parent's memory.
_borrowed: set[range] = set()


def collect() -> None:
    if lender := _lenders.get(os.getpid()):
        lender.collect()


def _require_host_driver(index: int) -> None:
    driver = _core.device_properties(index)["driver"]
    if driver != "host":
        raise unsupported(
            f"the {driver} driver cannot share device memory between processes. "
            "Send `tensor.cpu()` instead."
        )


def share(storage: Any) -> tuple[Any, ...]:
    """`UntypedStorage._share_cuda_`."""
    if storage.device.type != slot.NAME:
        raise RuntimeError("_share_cuda_: only available on CUDA")
    slot.module()._lazy_init()
    index, address = storage.device.index, storage.data_ptr()
    if not storage.nbytes():
        return index, None, 0, 0, None, 0, None, False
    _require_host_driver(index)
    if any(address in pages for pages in _borrowed.copy()):
        raise RuntimeError(
            "Attempted to send CUDA tensor received from another process; this is not currently "
            "supported. Consider cloning before sending."
        )
    # In place of an event for the receiver. The sender's stream may not be this thread's.
    torch._C._accelerator_synchronizeDevice(index)
    lender = _lenders.get(os.getpid()) or _lenders.setdefault(os.getpid(), _Lender())
    ticket = lender.lend(storage)
    return index, lender.handle, storage.nbytes(), address, lender.handle, ticket, None, False


@contextlib.contextmanager
def _open(handle: bytes) -> Iterator[int]:
    pid, number, name = handle.decode().split()
    path = f"/proc/{int(pid)}/fd/{int(number)}"
    if not os.readlink(path).startswith(f"/memfd:{name}"):
        raise FileNotFoundError(f"process {pid} is another one now")
    file = os.open(path, os.O_RDWR)
    try:
        yield file
    finally:
        os.close(file)


def return_ticket(handle: bytes, ticket: int) -> None:
    """`UntypedStorage._release_ipc_counter_cuda`."""
    with contextlib.suppress(OSError), _open(handle) as file:  # The sender may have ended.
        os.pwrite(file, _RETURNED, ticket)


def _invalid_handle(cause: str) -> Exception:
    return adapter.cuda_error(400, f"CUDA error: invalid resource handle\n{cause}")


def _in_process(pid: int, function: Any, *arguments: Any) -> None:
    if os.getpid() == pid:
        function(*arguments)


def _unmap(pages: range) -> None:
    _borrowed.remove(pages)
    _core.pages_close(pages.start, len(pages))


def borrow(
    index: int, handle: bytes, size_bytes: int, address: int, _: bytes, ticket: int, *event: object
) -> Any:
    """`UntypedStorage._new_shared_cuda`."""
    with slot.module().device(index):
        _require_host_driver(index)
    if handle.startswith(b"%d " % os.getpid()):
        raise adapter.cuda_error(
            201, "CUDA error: invalid device context\na process cannot receive its own tensor"
        )
    theirs = _pages_under(address, size_bytes)
    try:
        with _open(handle) as file:
            if os.pread(file, 1, ticket) != _OUTSTANDING:
                raise _invalid_handle("this tensor was received once already, and released")
            start = _core.pages_open(file, theirs.start, len(theirs))
    except OSError as error:
        raise _invalid_handle(
            f"the process that sent this tensor has ended, or is out of reach ({error})"
        ) from None
    pages = range(start, start + len(theirs))
    _borrowed.add(pages)
    storage = torch._C._construct_storage_from_data_pointer(
        start + address - theirs.start, slot.device(index), size_bytes
    )
    here = functools.partial(_in_process, os.getpid())
    weakref.finalize(storage, here, return_ticket, handle, ticket)
    weakref.finalize(storage, here, _unmap, pages).atexit = False
    return storage
