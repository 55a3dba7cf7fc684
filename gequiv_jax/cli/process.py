"""Settings of the whole process, which the command may change and the library may not."""

import ctypes
import os
import platform

import platformdirs

MAX_CPU_DEVICES = 8
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Stops glibc from returning each step's buffers to the system, to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in (_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1), (_M_TRIM_THRESHOLD, 2**31 - 1):
            ctypes.CDLL(None).mallopt(option, value)


def tune(cpu_devices: bool) -> None:
    """Keeps freed memory, caches compilations, and if asked makes each core a device.

    Call it before JAX first computes. The user's own JAX settings win.
    """
    keep_freed_memory()
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("gequiv_jax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)
    chosen = jax.config.values["jax_num_cpu_devices"] > 0 or "device_count" in os.environ.get(
        "XLA_FLAGS", ""
    )
    if cpu_devices and not chosen:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        jax.config.update("jax_num_cpu_devices", min(cores or 1, MAX_CPU_DEVICES))


def join_hosts(coordinator: str | None, num_processes: int | None, process_id: int | None) -> None:
    """Joins a run on several hosts: the one described, or if none is, the cluster JAX detects."""
    import jax

    if coordinator is None and num_processes is None and process_id is None:
        jax.distributed.initialize()
    elif coordinator is None or num_processes is None or process_id is None:
        raise ValueError("--coordinator, --num_processes and --process_id go together.")
    elif not 0 <= process_id < num_processes:
        raise ValueError(f"Expected a process_id from 0 to {num_processes - 1}, got {process_id}.")
    else:
        jax.distributed.initialize(
            coordinator,
            num_processes,
            process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=coordinator,
        )
