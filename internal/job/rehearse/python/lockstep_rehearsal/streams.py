"""The current GPU, and its streams and events. Every op has finished when it returns, so they order nothing."""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from typing import Any

import torch

from . import link

_Device = torch.device

gpus = 0  # on each machine
capture: Any = None  # the CUDA graph that is being captured
synchronisations = 0


class _Current(threading.local):
    gpu = 0

    def __init__(self) -> None:
        self.streams: dict[int, Stream] = {}
        self.outer: list[tuple[int, Stream]] = []  # what to go back to, for each stream that has been entered


_current = _Current()
_ids = itertools.count(1)


def index_of(device: Any = None) -> int:
    """Returns the index of a GPU, however it is spelled. As on a real machine, there are only so many."""
    if isinstance(device, str):
        device = _Device(device)
    index = getattr(device, "index", getattr(device, "idx", device))
    if index is not None and index >= gpus:
        raise RuntimeError(f"CUDA error: invalid device ordinal: there is no GPU {index} on a machine with {gpus}")
    return _current.gpu if index is None or index < 0 else int(index)


def set_device(device: Any) -> None:
    _current.gpu = index_of(device)


def exchange_device(index: int) -> int:
    previous = _current.gpu
    set_device(index)
    return previous if index >= 0 else -1


def synchronize(device: Any = None) -> None:
    global synchronisations
    link.await_device()
    synchronisations += 1


class Event:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.device, self.cuda_event, self.event_id, self._time = None, 0, 0, 0.0

    def record(self, stream: Any = None) -> None:
        self.device, self._time = (stream or current_stream()).device, time.perf_counter()

    def elapsed_time(self, end_event: Event) -> float:
        return max(1e-3, (end_event._time - self._time) * 1e3)  # scripts divide by it

    def query(self) -> bool:
        return True

    def wait(self, stream: Any = None) -> None:
        pass

    def synchronize(self) -> None:
        pass


class Stream:
    device_type = 1  # CUDA's number

    def __init__(self, device: Any = None, priority: int = 0, *, stream_id: int | None = None, **kwargs: Any) -> None:
        self.device_index, self.priority = index_of(device), priority
        self.device = _Device("cuda", self.device_index)
        self.stream_id = self.cuda_stream = self.native_handle = next(_ids) if stream_id is None else stream_id

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return capture is not None

    def wait_event(self, event: Event) -> None:
        pass

    def wait_stream(self, stream: Stream) -> None:
        pass

    def synchronize(self) -> None:
        pass

    def __enter__(self) -> Stream:
        _current.outer.append((exchange_device(self.device_index), current_stream()))
        set_stream(self)
        return self

    def __exit__(self, *error: Any) -> None:
        _current.gpu, stream = _current.outer.pop()
        set_stream(stream)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and (self.device, self.stream_id) == (other.device, other.stream_id)

    def __hash__(self) -> int:
        return hash((self.device, self.stream_id))

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


def default_stream(device: Any = None) -> Stream:
    return Stream(device, stream_id=0)


def current_stream(device: Any = None) -> Stream:
    index = index_of(device)
    return _current.streams.get(index) or _current.streams.setdefault(index, default_stream(index))


def set_stream(stream: Stream | None) -> None:
    if isinstance(stream, Stream):
        _current.streams[stream.device_index] = stream


class ExternalStream(Stream):
    def __init__(self, stream_ptr: int, device: Any = None, **kwargs: Any) -> None:
        super().__init__(device, stream_id=stream_ptr)


class StreamContext:
    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream if isinstance(stream, Stream) else contextlib.nullcontext()

    def __enter__(self) -> None:
        self.stream.__enter__()

    def __exit__(self, *error: Any) -> None:
        self.stream.__exit__(None, None, None)


def functions() -> dict[str, Any]:
    """Returns those of torch.cuda."""
    return {
        "current_device": lambda: _current.gpu,
        "set_device": set_device,
        "_exchange_device": exchange_device,
        "_maybe_exchange_device": exchange_device,
        "synchronize": synchronize,
        "Event": Event,
        "Stream": Stream,
        "ExternalStream": ExternalStream,
        "get_stream_from_external": ExternalStream,
        "default_stream": default_stream,
        "current_stream": current_stream,
        "set_stream": set_stream,
        "stream": StreamContext,
        "StreamContext": StreamContext,
    }
