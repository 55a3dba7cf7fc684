"""Castro et al.'s Figure 1: the inputs that most excite channels of a trained VGG19."""

import gequiv_jax as gx
from experiments import grid, protocols, report
from gequiv_jax.diagnostics import plots


def main() -> None:
    for strategy in "baseline", "decay":
        run = gx.load(grid.train(protocols.castro() | protocols.prior(strategy), 0)[1])
        shape, count = (
            run.preprocessing.shape,
            run.variables["params"]["conv1_1"]["kernel"].shape[-1],
        )
        channels = [g * count // 4 + i for g in range(4) for i in range(min(8, count // 4))]
        inputs = gx.diagnostics.exciting_inputs(
            run.model, run.variables, "conv1_1", channels, shape
        )
        figure = plots.image_grid(inputs.reshape(4, -1, *shape), f"{strategy}: fourth convolution")
        report.picture(grid.name(f"castro_figure1_{strategy}"), figure)


if __name__ == "__main__":
    grid.launch(main)
