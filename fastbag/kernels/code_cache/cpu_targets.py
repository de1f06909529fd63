"""Describe the CPU that machine code is compiled for, and check whether another CPU can run it.

`_X86_LEVELS` lists the features that each x86-64 microarchitecture level adds to the previous one,
under LLVM's names.
"""

from typing import NamedTuple

from numba.core.registry import cpu_target

HOST, GENERIC = "host", "generic"
_X86_LEVELS = {
    "x86-64": "64bit cmov cx8 fxsr mmx sse sse2",
    "x86-64-v2": "crc32 cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3",
    "x86-64-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
    "x86-64-v4": "avx512bw avx512cd avx512dq avx512f avx512vl",
}


class CpuTarget(NamedTuple):
    """An LLVM compilation target."""

    cpu: str  # The CPU model that the code is tuned for.
    features: str  # The instruction sets that the code may and may not use, as in "+avx2,-sse4a".

    def enabled(self) -> set[str]:
        """Return the names of the features that the code may use."""
        return {flag[1:] for flag in self.features.split(",") if flag.startswith("+")}

    def lacks(self, required: "CpuTarget") -> list[str]:
        """Return what this CPU lacks to run code that was compiled for another target.

        Only on x86-64 does LLVM list all of a CPU's features. Elsewhere the model's name implies
        further ones, so code for another model is rejected, and that model's name is returned.
        """
        is_comparable = required.cpu in (GENERIC, self.cpu) or "64bit" in required.enabled()
        return sorted(required.enabled() - self.enabled()) if is_comparable else [required.cpu]


def host_target() -> CpuTarget:
    """Return the target that Numba compiles for: this CPU, unless its settings name another."""
    return CpuTarget(*cpu_target.target_context.codegen().magic_tuple()[1:])


def target_named(name: str, host: CpuTarget) -> CpuTarget:
    """Return the target "host", "generic" or an x86-64 level. Raise if the host cannot run it.

    On x86-64, "host" is tuned for the host's CPU but uses only the features of the highest level
    that it supports. Further features give no speed-up (benchmarks/starting.py), and they would
    stop a container image that was built on an AMD CPU from using its code on an Intel one.
    """
    targets = {GENERIC: CpuTarget(GENERIC, ""), HOST: host}
    all_features = [flag[1:] for flag in host.features.split(",")]
    required: set[str] = set()
    for level, added in _X86_LEVELS.items():
        required.update(added.split())
        if required <= host.enabled():
            flags = ",".join(f"+{f}" if f in required else f"-{f}" for f in all_features)
            targets |= {level: CpuTarget(level, flags), HOST: CpuTarget(host.cpu, flags)}
    if name not in targets:
        raise ValueError(f"This machine can build for {', '.join(targets)}, but not for {name!r}.")
    return targets[name]
