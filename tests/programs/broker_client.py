"""Gets a broker from the helper. Then evaluates each line of stdin, a socket, and answers there."""

import ctypes
import errno
import os
import random
import select
import socket
import struct
import subprocess
import sys
import time

USER_ONLY = 1 << 5 | 1 << 6
SIZE = 160

lease, theirs = socket.socketpair()
subprocess.run([os.environ["HELPER"], "acquire", os.environ["TASK"], "0"], stdin=theirs, check=True)
theirs.close()
reply = b""
while not reply.endswith(b"\0end=\0"):
    reply += lease.recv(1) or sys.exit(1)
broker = socket.socket(fileno=socket.recv_fds(lease, 1, 1)[1][0])
children: list[subprocess.Popen[bytes]] = []


def request(pid: int = 0, cpu: int = -1, group: int = -1, flags: int = 8, **fields: int) -> bytes:
    """A CPU clock of user code. A field named atN is put at that offset of perf_event_attr."""
    attr = bytearray(136)
    for name, value in ({"at0": 1, "at4": 112, "at40": USER_ONLY} | fields).items():
        length = (value.bit_length() + 7) // 8
        attr[int(name[2:]) : int(name[2:]) + length] = value.to_bytes(length, "little")
    return struct.pack("iiqQ", pid, cpu, group, flags) + attr


def send(packet: bytes, copies: int = 1, kind: int = socket.SOCK_SEQPACKET) -> str:
    ours, theirs = socket.socketpair(type=kind)
    with ours:
        with theirs:
            socket.send_fds(broker, [packet], [theirs.fileno()] * copies)
        code, fds, _, _ = socket.recv_fds(ours, 8, 8)
    for fd in fds:
        assert code == bytes(4) and "perf_event" in os.readlink(f"/proc/self/fd/{fd}")
        os.close(fd)
    return "granted" if fds else errno.errorcode[struct.unpack("i", code)[0]] if code else "no answer"


def ask(**arguments: int) -> str:
    return send(request(**arguments))


def start(*words: str) -> int:
    """A child that has written a line, and waits for one."""
    children.append(subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0))
    children[-1].stdout.readline()
    return children[-1].pid


def noise(seed: int, count: int) -> list[str]:
    """Short, long and random packets, some of which start as a good one does."""
    dice = random.Random(seed)
    answers = set()
    for _ in range(count):
        size = dice.choice([0, 1, SIZE - 1, SIZE, SIZE + 1, 60000, dice.randrange(400)])
        kept = dice.choice([0, 24, 32, size * (size != SIZE)])
        packet = (request()[:kept] + dice.randbytes(size))[:size]
        answers.add(send(packet, dice.choice([0, 1, 1, 1, 2, 253])))
    return sorted(answers)


def beyond_the_kernel(call: int) -> list[tuple[int, int]]:
    """The single bits that the broker allows, and that the kernel would refuse this process."""
    libc, found = ctypes.CDLL(None, use_errno=True), []
    for bit in range(24 * 8, 136 * 8):
        packet = bytearray(request(at40=USER_ONLY | 1 << 21))
        packet[24 + bit // 8] ^= 1 << bit % 8
        if send(packet) == "granted":
            fd = libc.syscall(call, bytes(packet[24:]), 0, -1, -1, 0)
            if fd >= 0:
                os.close(fd)
            else:
                found.append(divmod(bit, 8))
    return found


def count_until_the_end() -> int:
    """Some of the last packets are still in the socket then."""
    count = 0
    try:
        while True:
            count += broker.send(b"x")
    except OSError:
        return count


def unread_answers() -> list[int]:
    """How many of 20 requests are answered while nobody reads, and how many after that."""
    pairs = [socket.socketpair(type=socket.SOCK_SEQPACKET) for _ in range(20)]
    for _, theirs in pairs:
        socket.send_fds(broker, [request()], [theirs.fileno()])
    select.select([pairs[15][0]], [], [])
    time.sleep(1)
    answered = len(select.select([ours for ours, _ in pairs], [], [], 0)[0])
    return [answered, sum(ours.recv(4) == bytes(4) for ours, _ in pairs)]


for line in sys.stdin:
    try:
        answer = eval(line)
    except OSError as error:
        answer = errno.errorcode[error.errno]
    os.write(0, f"{answer}\n".encode())
for child in children:
    child.kill()
lease.shutdown(socket.SHUT_WR)
while lease.recv(100):
    pass
