"""Measures speed beside escnn, torch and mahotas, and the cost of each feature."""

import os

from absl import app, flags, logging

from experiments.speed import beside_peers, command, convolutions, overheads

SUITES = {
    suite.__name__: suite
    for suite in (
        beside_peers.models, beside_peers.volumes, beside_peers.plain, beside_peers.vgg,
        beside_peers.moments,
        beside_peers.angle, beside_peers.objects, overheads.readouts, overheads.penalties,
        overheads.initialisation, convolutions.shapes, convolutions.random_shapes,
        convolutions.flops,
        command.default_run, command.streaming,
    )
}  # fmt: skip
_SUITES = flags.DEFINE_list("suites", list(SUITES), "which to run")
_REPEATS = flags.DEFINE_integer("repeats", 3, "samples of each timing", lower_bound=2)
flags.register_validator("suites", set(SUITES).issuperset, f"choose among {', '.join(SUITES)}")


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.ERROR)
    # Several processes share any GPU.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    for name in _SUITES.value:
        SUITES[name](_REPEATS.value)


if __name__ == "__main__":
    app.run(main)
