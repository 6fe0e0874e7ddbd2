"""Tricks that make training faster on a CPU. This package must not import jax until a trick is used."""

from auxtasks_hosts.cpu.allocator import tune_allocator

__all__ = ["tune_allocator"]
