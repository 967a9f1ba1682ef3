"""The environment of a process that runs a network on the CPU."""

# glibc would hand each large tensor back to the kernel, and fault its pages in again for the next.
KEEPING_MEMORY = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(256 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
}
