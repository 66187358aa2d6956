"""The seccomp filter that reports each audited system call to the supervisor."""

import ctypes
import errno
import functools
import os
from dataclasses import dataclass

from shaketable.core.errors import AuditUnavailable
from shaketable.sandbox.audit.supervisor.calls import CALLS, CHECKS
from shaketable.sandbox.bubblewrap.guest import linux

_ALLOW, _NOTIFY, _NO_SUCH_CALL = 0x7FFF0000, 0x7FC00000, 0x00050000 | errno.ENOSYS
_ON_OTHER_ARCHITECTURES, _MASKED_EQUAL = 2, 7
_UNKNOWN_CALL = -1  # an older libseccomp has no number for faccessat2
_OPTIMISATION, _AS_A_TREE = 8, 2
_OLDER_ARCHITECTURES = {b"x86_64": b"x86", b"aarch64": b"arm"}


@dataclass(frozen=True)
class Filter:
    """A compiled seccomp filter, with what is needed to install it and to read its notifications."""

    program: bytes  # in BPF
    installing_call: int  # the number of the `seccomp` system call on this machine
    numbers: list[tuple[int, int, str]]  # each architecture and call number, with the call's name


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


@functools.cache
def audit_filter(with_checks: bool = False) -> Filter:
    """Compile the filter with libseccomp, or raise `AuditUnavailable` if that is missing or too old."""
    try:
        return _compile(with_checks)
    except OSError as error:
        raise AuditUnavailable(f"the audit needs libseccomp 2.5 or newer ({error})") from None


def _compile(with_checks: bool) -> Filter:
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    library.seccomp_arch_native.restype = library.seccomp_arch_resolve_name.restype = ctypes.c_uint32
    context = ctypes.c_void_p(library.seccomp_init(_ALLOW))

    def call(function: str, *arguments: object) -> None:
        if (result := getattr(library, function)(context, *arguments)) < 0:
            raise OSError(-result, f"{function}: {os.strerror(-result)}")

    architectures = [library.seccomp_arch_native()]
    try:
        call("seccomp_attr_set", _ON_OTHER_ARCHITECTURES, _NO_SUCH_CALL)
        call("seccomp_attr_set", _OPTIMISATION, _AS_A_TREE)  # the kernel installs a tree faster
        for native, older in _OLDER_ARCHITECTURES.items():
            if library.seccomp_arch_resolve_name(native) == architectures[0]:
                architectures.append(library.seccomp_arch_resolve_name(older))
                call("seccomp_arch_add", architectures[-1])
        for name, audited in CALLS.items():
            number = library.seccomp_syscall_resolve_name(name.encode())
            if audited.op in CHECKS and (not with_checks or number == _UNKNOWN_CALL):
                continue
            only = [_Comparison(audited.flags, _MASKED_EQUAL, audited.unless, 0)] if audited.unless else []
            call("seccomp_rule_add_array", _NOTIFY, number, len(only), (_Comparison * len(only))(*only))
        # io_uring opens files with no system call. So it is refused, as it is under Docker.
        ring = library.seccomp_syscall_resolve_name(b"io_uring_setup")
        call("seccomp_rule_add_array", _NO_SUCH_CALL, ring, 0, None)
        with open(linux.memfd_create("filter"), "rb") as file:
            call("seccomp_export_bpf", file.fileno())
            file.seek(0)
            program = file.read()
    finally:
        library.seccomp_release(context)
    numbers = [
        (architecture, library.seccomp_syscall_resolve_name_arch(architecture, name.encode()), name)
        for architecture in architectures
        for name, audited in CALLS.items()
        if with_checks or audited.op not in CHECKS
    ]
    return Filter(program, library.seccomp_syscall_resolve_name(b"seccomp"), numbers)
