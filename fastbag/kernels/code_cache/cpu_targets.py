"""The CPUs that machine code is built for, and whether another can run it."""

from typing import NamedTuple

from numba.core.registry import cpu_target

HOST, GENERIC = "host", "generic"
# What each level of the x86-64 ABI adds to the one before, in LLVM's words.
_LEVELS = {
    "x86-64": "64bit cmov cx8 fxsr mmx sse sse2",
    "x86-64-v2": "crc32 cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3",
    "x86-64-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
    "x86-64-v4": "avx512bw avx512cd avx512dq avx512f avx512vl",
}


class CpuTarget(NamedTuple):
    cpu: str  # The code is tuned for it.
    features: str  # Those that the code may use and those that it may not: "+avx2,-sse4a".

    def enabled(self) -> set[str]:
        return {flag[1:] for flag in self.features.split(",") if flag.startswith("+")}

    def lacks(self, built: "CpuTarget") -> list[str]:
        """Return what this CPU is missing, to run code that was built for another."""
        # Only on x86-64 does LLVM list all that a CPU has. Elsewhere a name implies more.
        is_listed = built.cpu in (GENERIC, self.cpu) or "64bit" in built.enabled()
        return sorted(built.enabled() - self.enabled()) if is_listed else [built.cpu]


def host_target() -> CpuTarget:
    """Return what Numba compiles for: this CPU, unless its settings name another."""
    return CpuTarget(*cpu_target.target_context.codegen().magic_tuple()[1:])


def target_named(name: str, host: CpuTarget) -> CpuTarget:
    """Return a target that the host can run.

    The host's own is tuned for it, but uses only the features of its level. The others gain nothing
    (benchmarks/starting.py), and would keep an image that was built on AMD from Intel.
    """
    targets = {GENERIC: CpuTarget(GENERIC, ""), HOST: host}
    known, used = [flag[1:] for flag in host.features.split(",")], set[str]()
    for level, added in _LEVELS.items():
        if (used := used | set(added.split())) <= host.enabled():
            features = ",".join("-+"[feature in used] + feature for feature in known)
            targets |= {level: CpuTarget(level, features), HOST: CpuTarget(host.cpu, features)}
    if name not in targets:
        raise ValueError(f"This machine can build for {', '.join(targets)}, but not for {name!r}.")
    return targets[name]
