"""Starts the measuring programs, listens to them, and ends them."""

import contextlib
import os
import re
import select
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

_PREFIX = "bench: "
_LOG_STAMP = re.compile(r"^\[[\d.]+\] +\[.*?\]")


@dataclass(frozen=True)
class Command:
    arguments: list[str]
    # Added to the environment.
    settings: dict[str, str]
    # Two processes joined by a socket, rather than one.
    paired: bool = False

    def __str__(self) -> str:
        settings = [f"{name}={value}" for name, value in self.settings.items()]
        return shlex.join(["env", *settings, *self.arguments])


class Failure(Exception):
    def __init__(self, status: str, detail: str) -> None:
        super().__init__(f"{status}: {detail}")
        self.status = status
        self.detail = detail


class Launch:
    """A context in which a command runs; none of its processes outlives it."""

    def __init__(self, command: Command, timeout: float, verbose: bool) -> None:
        self._timeout = timeout
        self._verbose = verbose
        self._children: list[subprocess.Popen[bytes]] = []
        self._unread = b""
        # The first thing that UCX, MPI or a driver printed, which usually names the cause.
        self.first_remark = ""
        if verbose:
            print(command, file=sys.stderr)

        self._output, writer = os.pipe()
        ends = socket.socketpair(type=socket.SOCK_SEQPACKET) if command.paired else ()
        try:
            for index, end in enumerate(ends):
                team = {"BENCH_TEAM": f"{index} {end.fileno()}"}
                self._start(command.arguments, command.settings | team, writer, [end.fileno()])
            if not ends:
                self._start(command.arguments, command.settings, writer, [])
        finally:
            os.close(writer)
            for end in ends:
                end.close()

    def _start(
        self, arguments: list[str], settings: dict[str, str], output: int, keep: list[int]
    ) -> None:
        child = subprocess.Popen(
            arguments,
            env=os.environ | settings,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=keep,
            start_new_session=True,
        )
        self._children.append(child)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # mpirun needs the first signal to end its ranks.
        for stop in (signal.SIGTERM, signal.SIGKILL):
            running = [child for child in self._children if child.poll() is None]
            for child in running:
                os.killpg(child.pid, stop)
            for child in running:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(3)
        os.close(self._output)

    def messages(self) -> Iterator[tuple[str, str]]:
        """Each message's first word and the rest, until all processes have ended well."""
        deadline = time.monotonic() + self._timeout
        while time.monotonic() < deadline:
            codes = [child.poll() for child in self._children]
            lines = self._read()
            for line in lines or []:
                if self._verbose:
                    print(line, file=sys.stderr)
                if line.startswith(_PREFIX):
                    word, _, rest = line.removeprefix(_PREFIX).partition(" ")
                    if word == "failed":
                        raise self._failure("failed", rest)
                    deadline = time.monotonic() + self._timeout
                    yield word, rest
                elif not self.first_remark and line.strip("- "):
                    self.first_remark = _LOG_STAMP.sub("", line).strip()[:200]
            if lines is None:
                if code := next(filter(None, codes), 0):
                    cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
                    raise self._failure("crashed", str(cause))
                if None not in codes:
                    return
        raise self._failure("hung", f"silent for {self._timeout:g} s")

    def _read(self) -> list[str] | None:
        """Whole lines, or None if nothing came for a while."""
        if not select.select([self._output], [], [], 0.25)[0]:
            return None
        data = os.read(self._output, 1 << 16)
        if not data:
            time.sleep(0.005)  # all have closed their output and are about to end
            return None
        *lines, self._unread = (self._unread + data).split(b"\n")
        return [line.decode(errors="replace") for line in lines]

    def _failure(self, status: str, cause: str) -> Failure:
        return Failure(status, "; ".join(filter(None, [cause, self.first_remark])))
