"""Benchmarks beside other engines.

`python -m benchmarks` measures every target. Each part is a module too, as `python -m benchmarks.offload`.
"""
