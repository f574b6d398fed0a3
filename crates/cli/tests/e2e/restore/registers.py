"""Starts a process on arm64 that holds values in its registers. `result` ends it, and gives 77 if they were kept."""

import ctypes
import mmap
import os
import struct
from pathlib import Path

has_sve = " sve" in Path("/proc/cpuinfo").read_text()
instructions = [
    0xD28009A7,  # mov x7, #77
    *[0x2518E3E1, 0x2538C0A1] * has_sve,  # ptrue p1.b; mov z1.b, #5
    0xB9400002,  # wait: ldr w2, [x0]
    0x34FFFFE2,  # cbz w2, wait
    *[0x25058422, 0x252D8847, 0x0430E3E7] * has_sve,  # add to x7 the number of z1's bytes that are not 5
    0xAA0703E0,  # mov x0, x7
    0xD65F03C0,  # ret
]
Path("code").write_bytes(struct.pack(f"{len(instructions)}I", *instructions))
with Path("code").open("rb") as file:
    code = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
done = mmap.mmap(-1, 4)
start, flag = (ctypes.addressof(ctypes.c_char.from_buffer(memory)) for memory in (code, done))
if (child := os.fork()) == 0:
    os._exit(min(ctypes.CFUNCTYPE(ctypes.c_uint, ctypes.c_void_p)(start)(flag), 255))


def result():
    done[0] = 1
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
