"""Settings of the whole process, which the command may change and the library may not."""

import gc
import os
import platform
import sys

import platformdirs

MAX_CPU_DEVICES = 8
# glibc would return each step's buffers to the system, and fault them in again page by page.
# These keep what a thread's heap can hold, and give the rest huge pages.
MALLOC_TUNABLES = ":".join(
    f"glibc.malloc.{setting}"
    for setting in ("mmap_max=0", f"top_pad={2**26}", f"trim_threshold={2**32}", "hugetlb=1")
)


def restart_with_tuned_malloc() -> None:
    """Replaces the process by itself with `MALLOC_TUNABLES`, which glibc reads at the start."""
    if platform.libc_ver()[0] == "glibc" and "GLIBC_TUNABLES" not in os.environ:
        environment = {**os.environ, "GLIBC_TUNABLES": MALLOC_TUNABLES}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)


def tune(cpu_devices: bool) -> None:
    """Caches compilations, and if asked makes each core a device.

    Call it before JAX first computes. The user's own JAX settings win.
    """
    # Imports and tracing make many objects that live on, which the collector would keep rescanning.
    gc.set_threshold(50_000)
    import jax

    from gequiv_jax.backends import cores

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("gequiv_jax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)
    chosen = jax.config.values["jax_num_cpu_devices"] > 0 or "device_count" in os.environ.get(
        "XLA_FLAGS", ""
    )
    if cpu_devices and not chosen:
        jax.config.update("jax_num_cpu_devices", min(cores(), MAX_CPU_DEVICES))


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
