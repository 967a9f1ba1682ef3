"""Speed and memory, each beside a baseline measured in the same run. See docs/performance.md.

Every module here is a benchmark. Its docstring's first line describes it, and its
`run(bench: Bench) -> Iterator[Figure]` measures. What several of them need is in `support`.
"""
