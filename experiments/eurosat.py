"""Labels against error on EuroSAT, from scratch and from pretrained weights."""

from experiments import grid, protocols, report

_SCRATCH = {"model": "resnet10", "width": 0.25, "augment": "crop", "optimizer": "muon"}
_PRETRAINED = {"model": "resnet18"} | protocols.options(pretrained="timm/resnet18.a1_in1k")
MODELS = {
    "plain": _SCRATCH | {"strategy": "baseline"},
    "augmented": _SCRATCH | {"strategy": "baseline", "augment": "crop,flip,rotate"},
    "soft": _SCRATCH | {"strategy": "decay", "blocks": 4, "group": "p4m"},
    "hard": _SCRATCH | {"group": "p4m"},
    "pretrained": _PRETRAINED | {"group": "z2"},
    "pretrained, orbit": _PRETRAINED | {"group": "p4m"},
}
SIZES = 100, 300, 2000


def main() -> None:
    # From scratch, every net sees this many examples. Fine-tuning takes the command's defaults.
    examples = grid.choose(10**6, 40_000)
    settings = {
        f"{model} {n}": {"dataset": "eurosat", "validation_fraction": 0.0, "train_size": n}
        | own
        | ({} if "pretrained" in model else {"epochs": examples // n, "batch_size": 32})
        for n in SIZES
        for model, own in MODELS.items()
    }
    found = grid.run("eurosat", settings, seeds=3)
    errors = grid.series(found, MODELS, SIZES)
    grid.table("eurosat", grid.across(errors, "Model", "{:,} labels", 1), found, "Test error, %.")
    figure = grid.lines(errors, xscale="log", xlabel="labelled tiles", ylabel="test error (%)")
    figure.axes[0].set_xticks(SIZES, [f"{n:,}" for n in SIZES])
    report.picture(grid.name("eurosat"), figure)


if __name__ == "__main__":
    grid.launch(main)
