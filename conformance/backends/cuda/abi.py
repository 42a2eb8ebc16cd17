"""The structures that the emulator's C++ shares with Python: runtime/runtime.h, device/entry.h."""

from ctypes import POINTER, Structure, c_uint64, c_void_p
from enum import IntEnum

MAX_AXES = 16


def _words(names: str) -> list[tuple[str, type[c_uint64]]]:
    return [(name, c_uint64) for name in names.split()]


class Kind(IntEnum):
    NONE = 0
    STRAY = 1
    MISALIGNED = 2
    INDEX = 3
    OVERFLOW = 4
    RACE = 5
    BARRIER = 6
    WARP = 7
    OWN_LANE = 8
    HANG = 9
    TRAP = 10
    DIVISION = 11
    UNREACHABLE = 12
    SHIFT = 13


class Region(Structure):
    _fields_ = (
        *_words("begin span run axes"),
        ("counts", c_uint64 * MAX_AXES),
        ("strides", c_uint64 * MAX_AXES),
        *_words("shared constant touched"),
    )


class LaunchSettings(Structure):
    _fields_ = (
        ("kernel", c_void_p),
        ("arguments", POINTER(c_void_p)),
        ("grid", c_uint64 * 3),
        ("block", c_uint64 * 3),
        ("regions", POINTER(Region)),
        *_words("region_count image first_block end_block step_limit patience"),
    )


class Actor(Structure):
    _fields_ = _words("block thread pc writes")


class Fault(Structure):
    _fields_ = (*_words("kind address"), ("actor", Actor), ("other", Actor))


class Outcome(Structure):
    _fields_ = (("fault", Fault), ("race", Fault), *_words("atomics fences polling unfinished"))


class Parameter(Structure):
    _fields_ = _words("pointer constant kind size")


class Entry(Structure):
    _fields_ = (("kernel", c_void_p), ("parameters", POINTER(Parameter)), ("count", c_uint64))
