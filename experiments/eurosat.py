"""Data efficiency on EuroSAT: accuracy against training-set size, for four kinds of prior."""

from experiments import grid, report

MODELS = {
    "plain": {"strategy": "baseline"},
    "augmented": {"strategy": "baseline", "augment": "crop,flip,rotate"},
    "soft": {"strategy": "decay", "blocks": 5},
    "hard": {},
}


def main() -> None:
    base = {"dataset": "eurosat", "model": "vgg19", "augment": "crop", "batch_size": 32}
    base |= grid.choose({"width": 0.5}, {"width": 0.125, "image_size": 32, "optimizer": "adamw"})
    sizes, examples = (
        grid.choose((100, 300, 1000, 3000, 10_000), (100, 500, 2000)),
        grid.choose(10**6, 30_000),
    )
    settings = {
        f"{model} {n}": base | own | {"train_size": n, "epochs": min(200, examples // n)}
        for n in sizes
        for model, own in MODELS.items()
    }
    found = grid.run("eurosat", settings, seeds=grid.choose(3, 1))
    accuracies = grid.series(found, MODELS, sizes, "accuracy")
    rows = grid.across(accuracies, "Model", "{:,} images", 1)
    grid.table("eurosat", rows, found, "Test accuracy, %.")
    figure = grid.lines(accuracies, xscale="log", xlabel="training images", ylabel="accuracy (%)")
    report.picture(grid.name("eurosat"), figure)


if __name__ == "__main__":
    grid.launch(main)
