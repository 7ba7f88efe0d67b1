"""Every row of policies/seccomp.toml, made for real in both jails.

The supervisor runs under a filter that answers MARK to any call whose last argument is MAGIC. Of
two refusals the kernel reports the newer filter's, so MARK means that the jail's filter allowed
the call, and no call is ever carried out.
"""

import errno
import platform
import sys

import pytest

from support import host
from support.lab import ROOT

pytestmark = [pytest.mark.each_user, pytest.mark.usefixtures("start")]

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAGIC, MARK = 0x5EC0_5EC0, 999
X32 = 0x4000_0000
TABLE = tomllib.loads((ROOT / "policies/seccomp.toml").read_text())
# x86-64's uretprobe and uprobe, which the kernel answers without asking any filter.
UNFILTERED = {335, 336}


def cases(group):
    """Arguments to try, each with the errno that the table promises."""
    refusal = getattr(errno, group["errno"]) if "errno" in group else MARK
    if "unless" not in group:
        return [([0] * 5, refusal)]
    [(kind, test)] = group["unless"].items()
    if kind == "all":
        # The other arguments are 0, which each part allows.
        return [case for part in test for case in cases({**group, "unless": part})]
    if kind == "sockets":
        return [
            (
                [family, type_, protocol, 0, 0],
                MARK if any(it.items() <= given.items() for it in test) else refusal,
            )
            for family in range(48)
            for type_ in (1, 2, 3, 5)
            for protocol in (0, 6, 17, 132)
            for given in [{"family": family, "type": type_, "protocol": protocol}]
        ]
    if kind == "no_bits":
        tried = {0: True, **{1 << bit: not test["mask"] >> bit & 1 for bit in range(32)}}
    else:
        near = {value + step for value in test["values"] for step in (-1, 0, 1)} | set(range(48))
        tried = {value: (value in test["values"]) == (kind == "one_of") for value in near}
    # The kernel ignores the high word, so setting it must change nothing.
    return [
        ([(value | high) * (index == test["argument"]) for index in range(5)], answer)
        for value, allowed in tried.items()
        for answer in [MARK if allowed else refusal]
        for high in (0, 1 << 32)
    ]


def make_calls(calls, magic):
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)

    def make(number, arguments):
        libc.syscall(*map(ctypes.c_long, [number, *arguments, magic]))
        return ctypes.get_errno()

    return [make(*call) for call in calls]


def attempt(lab, role, calls, **options):
    lab.wrapper = host.refusing((None, MARK, 5, 0xFFFF_FFFF, MAGIC))
    return lab.inside(role, make_calls, calls, MAGIC, **options)


def test_every_call_gets_the_answer_in_the_table(lab, role):
    numbers, otherwise = host.syscall_numbers(), getattr(errno, TABLE["otherwise"])
    listed = [
        (name, numbers[name], arguments, answer)
        for group in TABLE["group"]
        for name in group["calls"]
        if name in numbers
        for arguments, answer in cases(group)
    ]
    others = {*range(600), *range(X32, X32 + 600)} - {number for _, number, *_ in listed}
    rows = listed + [("unlisted", number, [0] * 5, otherwise) for number in others - UNFILTERED]
    answers = attempt(lab, role, [[number, arguments] for _, number, arguments, _ in rows])
    assert len(listed) > 400
    assert [(*row, got) for row, got in zip(rows, answers, strict=True) if got != row[3]] == []


@pytest.mark.parametrize("layer", ["required", "off"])
def test_what_must_never_be_allowed_is_not(lab, layer):
    forbidden = """unshare setns mount umount2 pivot_root open_tree move_mount fsopen mount_setattr
        clone3 ptrace process_vm_readv process_vm_writev bpf io_uring_setup io_uring_enter add_key
        request_key keyctl userfaultfd perf_event_open""".split()
    numbers = host.syscall_numbers()
    calls = [[numbers[name], [0] * 5] for name in forbidden]
    # AF_PACKET, AF_ALG and AF_VSOCK; raw IP, SCTP and netfilter; then each CLONE_NEW flag.
    calls += [[numbers["socket"], [family, 1, 0, 0, 0]] for family in (17, 38, 40)]
    calls += [[numbers["socket"], [*it, 0, 0]] for it in [(2, 3, 1), (10, 1, 132), (16, 3, 12)]]
    calls += [[numbers["clone"], [1 << bit, 0, 0, 0, 0]] for bit in (17, *range(25, 31))]
    answers = attempt(lab, "candidate", calls, policy=f'layers.seccomp = "{layer}"')
    assert [answer == MARK for answer in answers] == [layer == "off"] * len(calls)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 can make i386 calls")
def test_the_i386_abi_is_refused(lab):
    def handle(request):
        import ctypes
        import mmap

        page = mmap.mmap(-1, 4096, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
        # mov eax, 20 (getpid); int 0x80; ret
        page.write(b"\xb8\x14\x00\x00\x00\xcd\x80\xc3")
        return ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(page)))()

    control = lab.run(handle=handle, policy='layers.seccomp = "off"')
    if control.faults == [(0, "signal")]:
        pytest.skip("this kernel has no i386 ABI")
    assert control.value > 0
    assert lab.run(handle=handle).value == -errno.ENOSYS
