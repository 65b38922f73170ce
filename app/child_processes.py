"""Call a function in a child process with a memory limit, so that its crash or growth is only an error.

Calls and results are pickled over the child's standard input and output. A child takes about a second to
start and import its libraries, so one that is still small after a call is kept for the next call.
"""

import atexit
import io
import os
import pickle
import queue
import shutil
import signal
import struct
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Literal

lazy import psutil

from app.errors import LendscoreError, TooLarge

_LENGTH_HEADER = struct.Struct("<Q")
_POLL_INTERVAL_SECONDS = 0.05
_IDLE_TIMEOUT_SECONDS = 120
_MAX_IDLE_CHILDREN = 2
_MAX_IDLE_MEMORY_MB = 300

type _ResponseKind = Literal["yield", "return", "raise"]


class ChildFailure(Exception):
    """The child raised an unexpected exception. Its message is dropped, since it can quote a cell."""

    def __init__(self, error_type: str, frames: list[str]) -> None:
        super().__init__(error_type, frames)
        self.error_type, self.frames = error_type, frames


class ChildTerminated(LendscoreError):
    """The child exited during a call. `reason` is a phrase such as "was terminated by SIGKILL"."""

    code = "process_terminated"
    reason: str

    @classmethod
    def from_exit_code(cls, exit_code: int) -> ChildTerminated:
        signal_names = {-member.value: member.name for member in signal.Signals}
        signal_name = signal_names.get(exit_code)
        reason = f"was terminated by {signal_name}" if signal_name else f"exited with status {exit_code}"
        hint = "; check for an out-of-memory kill" if signal_name == "SIGKILL" else ""
        error = cls(f"The child process {reason}{hint}.")
        error.reason = reason
        return error


def _write_message(pipe: IO[bytes], content: Any) -> None:
    """Write the binary file `content`, preceded by its length."""
    pipe.write(_LENGTH_HEADER.pack(content.seek(0, io.SEEK_END)))
    content.seek(0)
    shutil.copyfileobj(content, pipe)
    pipe.flush()


def _read_message(pipe: IO[bytes]) -> bytes:
    if len(header := pipe.read(_LENGTH_HEADER.size)) == _LENGTH_HEADER.size:
        (length,) = _LENGTH_HEADER.unpack(header)
        if len(content := pipe.read(length)) == length:
            return content
    raise EOFError


class ChildProcess:
    def __init__(self, *, is_low_priority: bool) -> None:
        self.is_low_priority = is_low_priority
        # Not `multiprocessing`, whose children run the caller's main script again. LightGBM hangs after a fork.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as child; child.serve_calls({is_low_priority})"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        self._exceeded_limit = False

    def is_running(self) -> bool:
        return self._process.poll() is None

    def get_memory_mb(self) -> float:
        try:
            return float(psutil.Process(self._process.pid).memory_info().rss / 1e6)
        except psutil.NoSuchProcess:
            return 0

    def kill(self) -> None:
        """Kill the child from any thread. A call in progress raises `ChildTerminated`."""
        self._process.kill()

    def close(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self._process.kill()
        self._process.wait()

    @contextmanager
    def _limit_memory(self, max_memory_mb: int) -> Iterator[None]:
        """Poll resident memory: `RLIMIT_AS` and `RLIMIT_DATA` also count address space that is only reserved."""
        call_ended = threading.Event()

        def kill_above_limit() -> None:
            while not call_ended.wait(_POLL_INTERVAL_SECONDS):
                if self.get_memory_mb() > max_memory_mb:
                    self._exceeded_limit = True
                    self.kill()

        threading.Thread(target=kill_above_limit, daemon=True).start()
        try:
            yield
        finally:
            call_ended.set()

    def _iter_responses(
        self, function: Callable[..., object], arguments: Sequence[object], max_memory_mb: int
    ) -> Generator[tuple[_ResponseKind, Any]]:
        assert self._process.stdin and self._process.stdout
        files = {index: value for index, value in enumerate(arguments) if isinstance(value, io.IOBase)}
        values = [None if index in files else value for index, value in enumerate(arguments)]
        request = pickle.dumps((function, values, list(files), Path.cwd()))
        try:
            with self._limit_memory(max_memory_mb):
                for content in (io.BytesIO(request), *files.values()):
                    _write_message(self._process.stdin, content)
                while True:
                    yield pickle.loads(_read_message(self._process.stdout))
        except EOFError, BrokenPipeError:
            exit_code = self._process.wait()
        if self._exceeded_limit:
            raise TooLarge(
                f"The data needs more than {max_memory_mb:,} MB of memory, the limit for a child process. "
                "Leave out some columns or rows, or raise LENDSCORE_MAX_CHILD_MEMORY_MB.",
                code="memory_limit",
            )
        raise ChildTerminated.from_exit_code(exit_code)

    def iter_call(
        self, function: Callable[..., object], arguments: Sequence[object], max_memory_mb: int
    ) -> Generator[Any]:
        """Yield the items of a generator `function`, or else its one return value.

        An argument that is an open binary file is streamed to the child, where `function` receives `bytes`.
        The child is closed unless the call returns or raises a `LendscoreError`.
        """
        responses, is_reusable = self._iter_responses(function, arguments, max_memory_mb), False
        try:
            for kind, value in responses:
                if kind == "yield":
                    yield value
                    continue
                is_reusable = not isinstance(value, ChildFailure)
                if kind == "raise":
                    raise value
                return
        finally:
            responses.close()
            if not is_reusable:
                self.close()


class _ChildPool:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle_timers: dict[ChildProcess, threading.Timer] = {}

    def acquire(self, is_low_priority: bool) -> ChildProcess:
        for child in reversed(list(self._idle_timers)):
            if child.is_low_priority == is_low_priority and self._remove(child):
                if child.is_running():
                    return child
                child.close()
        return ChildProcess(is_low_priority=is_low_priority)

    def release(self, child: ChildProcess) -> None:
        if child.is_running() and child.get_memory_mb() <= _MAX_IDLE_MEMORY_MB:
            with self._lock:
                if len(self._idle_timers) < _MAX_IDLE_CHILDREN:
                    timer = threading.Timer(_IDLE_TIMEOUT_SECONDS, self._close_if_idle, [child])
                    timer.daemon, self._idle_timers[child] = True, timer
                    timer.start()
                    return
        child.close()

    def close(self) -> None:
        for child in list(self._idle_timers):
            self._close_if_idle(child)

    def _remove(self, child: ChildProcess) -> bool:
        with self._lock:
            if timer := self._idle_timers.pop(child, None):
                timer.cancel()
        return timer is not None

    def _close_if_idle(self, child: ChildProcess) -> None:
        if self._remove(child):
            child.close()


_POOL = _ChildPool()
atexit.register(_POOL.close)


def iter_in_child(
    function: Callable[..., object],
    arguments: Sequence[object],
    max_memory_mb: int,
    *,
    is_low_priority: bool = False,
) -> Generator[Any]:
    """Run `ChildProcess.iter_call` on an idle child, or on a new one."""
    child = _POOL.acquire(is_low_priority)
    try:
        yield from child.iter_call(function, arguments, max_memory_mb)
    finally:
        _POOL.release(child)


def _run_call(messages: queue.SimpleQueue[bytes], output: IO[bytes]) -> None:
    def send_response(kind: _ResponseKind, value: object) -> None:
        _write_message(output, io.BytesIO(pickle.dumps((kind, value))))

    try:
        function, arguments, file_indices, working_directory = pickle.loads(messages.get())
        for index in file_indices:
            arguments[index] = messages.get()
        os.chdir(working_directory)
        result = function(*arguments)
        for item in result if isinstance(result, Generator) else [result]:
            send_response("yield", item)
    except LendscoreError as error:
        send_response("raise", error)
    except BaseException as error:  # a Rust panic is not an `Exception`
        stack = traceback.extract_tb(error.__traceback__)
        frames = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in stack]
        send_response("raise", ChildFailure(type(error).__name__, frames))
    else:
        send_response("return", None)


def serve_calls(is_low_priority: bool) -> None:
    """Run the child's main loop, until the parent closes the pipe or exits."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):  # the parent handles a signal to the process group
        signal.signal(signal_number, signal.SIG_IGN)
    if is_low_priority and hasattr(os, "nice"):
        os.nice(10)
    # Only Python's `sys.stderr` reaches the log: a native library's message can quote a cell.
    output, sys.stderr = os.fdopen(os.dup(1), "wb"), os.fdopen(os.dup(2), "w", buffering=1)
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def receive_messages() -> None:
        try:
            while True:
                messages.put(_read_message(sys.stdin.buffer))
        finally:
            os._exit(1)

    threading.Thread(target=receive_messages, daemon=True).start()
    with suppress(BrokenPipeError):
        while True:
            _run_call(messages, output)
    os._exit(1)
