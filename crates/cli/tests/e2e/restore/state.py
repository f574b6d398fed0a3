"""An app that holds one of everything that a snapshot saves. `GET /` checks it all, and can do so only once."""

import ctypes
import fcntl
import json
import mmap
import os
import select
import signal
import socket
import struct
import subprocess
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

libc = ctypes.CDLL(None, use_errno=True)
IN_CREATE = 0x100
checks = {}


def check(setup):
    """Runs a generator up to its `yield` now. What it yields next, during the request, must be true."""
    checks[setup.__name__] = generator = setup()
    next(generator)


# This comes first, so that the worker inherits none of the later descriptors.
@check
def forked_worker():
    private, shared = bytearray(os.urandom(8 << 20)), mmap.mmap(-1, 1 << 20)
    expected = private[-1] ^ 1
    reader, writer = os.pipe()
    if (worker := os.fork()) == 0:
        private[0] = expected
        os.read(reader, 1)
        shared[5000], shared[5001] = private[0], private[-1] ^ 1
        os._exit(0)
    yield
    private[-1] ^= 0xFF
    os.write(writer, b"!")
    os.waitpid(worker, 0)
    yield shared[5000] == shared[5001] == expected


@check
def pipe():
    reader, writer = os.pipe()
    os.write(writer, b"early")
    yield
    os.close(writer)
    yield [os.read(reader, 9), os.read(reader, 9)] == [b"early", b""]


@check
def tcp_connection():
    listener = socket.create_server(("127.0.0.1", 0))
    client = socket.create_connection(listener.getsockname())
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 77)
    server, address = listener.accept()
    client.sendall(b"unread")
    yield
    server.sendall(b"reply")
    option = client.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE)
    yield (server.recv(9), client.recv(9), server.getpeername(), option) == (b"unread", b"reply", address, 77)


@check
def unix_listener():
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("/tmp/socket")
    listener.listen()
    yield
    client = socket.socket(socket.AF_UNIX)
    client.connect("/tmp/socket")
    client.sendall(b"x")
    yield listener.accept()[0].recv(1) == b"x"


@check
def netlink():
    routing = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
    routing.bind((0, 1))
    address = routing.getsockname()
    yield
    yield routing.getsockname() == address


@check
def epoll_and_eventfd():
    event, epoll = os.eventfd(2, os.EFD_SEMAPHORE), select.epoll()
    epoll.register(event, select.EPOLLIN)
    yield
    ready = [epoll.poll(0), os.eventfd_read(event), os.eventfd_read(event), epoll.poll(0)]
    yield ready == [[(event, select.EPOLLIN)], 1, 1, []]


@check
def wait_that_is_not_interrupted():
    event, epoll, results = os.eventfd(0), select.epoll(), []
    epoll.register(event, select.EPOLLIN)
    # Unlike Python's own function, this does not try again after EINTR.
    arguments = epoll.fileno(), ctypes.create_string_buffer(16), 1, -1
    thread = threading.Thread(target=lambda: results.append(libc.epoll_wait(*arguments)), daemon=True)
    thread.start()
    yield
    os.eventfd_write(event, 1)
    thread.join()
    yield results == [1]


@check
def inotify():
    Path("watched").mkdir()
    instance = libc.inotify_init()
    libc.inotify_rm_watch(instance, libc.inotify_add_watch(instance, b"/tmp", IN_CREATE))
    os.read(instance, 99)
    number = libc.inotify_add_watch(instance, b"watched", IN_CREATE)
    yield
    Path("watched/new").touch()
    yield struct.unpack_from("iI", os.read(instance, 99)) == (number, IN_CREATE)


@check
def child_and_pidfd():
    child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0)
    pidfd = os.pidfd_open(child.pid)
    yield
    child.stdin.write(b"x")
    child.stdin.flush()
    is_same = child.stdout.read(1) == b"x" and os.getpgid(child.pid) == child.pid
    signal.pidfd_send_signal(pidfd, signal.SIGTERM)
    yield is_same and child.wait() == -signal.SIGTERM


@check
def freed_memory_is_zero():
    memory = mmap.mmap(-1, 4 << 20, flags=mmap.MAP_PRIVATE)
    memory.write(b"x" * len(memory))
    yield
    memory.madvise(mmap.MADV_DONTNEED, 0, 4096)
    yield memory[4095:4097] == b"\0x"


@check
def files_and_locks():
    named, unnamed = Path("locked").open("w+b", buffering=0), tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    named.write(b"abc")
    unnamed.write(b"ghost")
    fcntl.flock(named, fcntl.LOCK_EX)
    Path("removed").unlink()
    yield
    named.write(b"d")
    is_locked = subprocess.run(["flock", "--nonblock", "locked", "true"], check=False).returncode == 1
    contents = Path("locked").read_bytes(), os.pread(unnamed.fileno(), 9, 0)
    yield is_locked and contents == (b"abcd", b"ghost") and not Path("removed").exists()


@check
def proc_file():
    stat = os.open("/proc/self/stat", os.O_RDONLY)
    yield
    yield int(os.read(stat, 99).split()[0]) == os.getpid()


@check
def thread_signal_and_timer():
    wake, seen = threading.Event(), []
    thread = threading.Thread(target=lambda: wake.wait() and seen.append(threading.get_native_id()), daemon=True)
    thread.start()
    signal.signal(signal.SIGUSR1, lambda number, _: seen.append(number))
    signal.setitimer(signal.ITIMER_REAL, 3600)
    yield
    signal.raise_signal(signal.SIGUSR1)
    wake.set()
    thread.join()
    yield seen == [signal.SIGUSR1, thread.native_id] and 0 < signal.getitimer(signal.ITIMER_REAL)[0] < 3600


@check
def timer_that_has_fired():
    timer = libc.timerfd_create(time.CLOCK_MONOTONIC, os.O_NONBLOCK)
    libc.timerfd_settime(timer, 0, struct.pack("4q", 0, 0, 0, 1), None)
    yield
    yield os.read(timer, 8) == struct.pack("q", 1)


@check
def monotonic_clock():
    before = time.monotonic()
    yield
    yield time.monotonic() > before


@check
def confinement():
    def status():
        lines = Path("/proc/self/status").read_text().splitlines()
        return [line for line in lines if line.startswith(("Uid", "Groups", "Cap", "NoNewPrivs", "Seccomp"))]

    before = status()
    yield
    yield status() == before and libc.unshare(0x10000000) == -1


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps([name for name, rest in checks.items() if not next(rest)]).encode())


HTTPServer(("", 8080), Handler).serve_forever()
