"""The benchmark. Run it with `python -m experiments.speed`."""
