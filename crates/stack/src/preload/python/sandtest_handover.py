"""Lets a waiting process run the program in place of the one that the service's command started.

The started process passes on its standard streams, forwards signals, and ends as the program does. Only a parent learns
how a process ended, so the waiting process has a parent that reports it.
"""

from __future__ import annotations

import _socket as socket
import _thread
import os
import sys

from sandtest_imports import FOLDER

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from typing import NoReturn
else:
    import _signal as signal

SOCKET = f"{FOLDER}/socket"
STREAMS = (0, 1, 2)
#: The sandbox's first process, which signals every process of a service itself.
AGENT = 1
INT_BYTES = 4
MAX_MESSAGE_BYTES = 1 << 20


def has_only_standard_streams() -> bool:
    # Listing the folder opens one more.
    return len(os.listdir("/proc/self/fd")) == len(STREAMS) + 1


def command() -> str:
    """The working directory, arguments and variables of this process. They are in hex, and each ends in a NUL."""
    with open("/proc/self/cmdline", "rb") as arguments, open("/proc/self/environ", "rb") as variables:
        ordered = b"".join(variable + b"\0" for variable in sorted(variables.read().split(b"\0")[:-1]))
        return " ".join(part.hex() for part in (os.getcwdb() + b"\0", arguments.read(), ordered))


def identity() -> bytes:
    umask = os.umask(0)
    os.umask(umask)
    return ascii((command(), sys.executable, umask)).encode()


def send_streams(connection: socket.socket, message: bytes, streams: bytes) -> None:
    connection.sendmsg([message], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, streams)])


def receive_streams(connection: socket.socket) -> tuple[bytes, bytes]:
    message, control, _, _ = connection.recvmsg(MAX_MESSAGE_BYTES, socket.CMSG_SPACE(INT_BYTES * len(STREAMS)))
    return message, control[0][2] if control else b""


def descriptors(streams: bytes) -> list[int]:
    return memoryview(streams).cast("i").tolist()


def offer() -> None:
    """Returns only if no process waits to run this command."""
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    try:
        connection.connect(SOCKET)
        send_streams(connection, identity(), b"".join(stream.to_bytes(INT_BYTES, sys.byteorder) for stream in STREAMS))
        program = connection.recv(MAX_MESSAGE_BYTES)
    except OSError:
        program = b""
    if not program:
        return connection.close()
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    _thread.start_new_thread(forward_signals, (int(program),))
    # The wait status of a process that was killed is the signal's number.
    end_with(int(connection.recv(MAX_MESSAGE_BYTES) or signal.SIGKILL))


def forward_signals(program: int) -> None:
    while True:
        received = signal.sigwaitinfo(signal.valid_signals())
        if received.si_pid != AGENT:
            kill(program, received.si_signo)


def kill(process: int, number: int) -> None:
    try:
        os.kill(process, number)
    except ProcessLookupError:
        pass


def end_with(status: int) -> NoReturn:
    if os.WIFSIGNALED(status):
        number = os.WTERMSIG(status)
        if number != signal.SIGKILL:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        signal.raise_signal(number)
    os._exit(os.WEXITSTATUS(status))


def fork() -> socket.socket:
    """Returns in the child, with its connection to the parent."""
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(SOCKET)
    listener.listen()
    to_child, to_parent = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    child = os.fork()
    if child == 0:
        listener.close()
        to_child.close()
        return to_parent
    to_parent.close()
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    if not to_child.recv(1):
        os._exit(1)
    expected = identity()
    os.write(1, b"\0")
    while True:
        connection = socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
        message, streams = receive_streams(connection)
        if message == expected:
            send_streams(to_child, b"\0", streams)
        for descriptor in descriptors(streams):
            os.close(descriptor)
        if message == expected:
            listener.close()
            report_end(child, connection)
        connection.close()


def report_end(child: int, connection: socket.socket) -> NoReturn:
    def kill_when_orphaned() -> None:
        connection.recv(1)
        kill(child, signal.SIGKILL)

    connection.send(b"%d" % child)
    _thread.start_new_thread(kill_when_orphaned, ())
    try:
        connection.send(b"%d" % os.waitpid(child, 0)[1])
    finally:
        os._exit(0)


def wait_for_streams(parent: socket.socket) -> None:
    """Has the parent print a NUL, which tells sandtest to save the processes. It returns in a restored one."""
    parent.send(b"\0")
    _, streams = receive_streams(parent)
    if not streams:
        os._exit(1)
    parent.close()
    for stream, descriptor in enumerate(descriptors(streams)):
        os.dup2(descriptor, stream)
        os.close(descriptor)
