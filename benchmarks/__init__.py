"""Benchmarks beside other engines. Each command is a module, such as `python -m benchmarks.offload`."""
