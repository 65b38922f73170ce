"""Simulated loans, for the demo, tests and benchmarks. No row describes a real person."""
