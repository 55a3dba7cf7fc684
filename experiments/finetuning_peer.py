"""What users do today: fine-tune timm's ResNet-18 in torch. Run it with the peers' Python.

Arguments: a folder with `train` and `test`, the side to scale to, the epochs, and the seed. It
prints the test error of one view and of the mean of eight, as JSON.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from torch import nn

BATCH = 32


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        skip = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*skip[: 2 * (stride > 1)])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())) + self.downsample(x)).relu_()


def network(classes: int) -> nn.Module:
    """The published net, cut after its third stage, with a new last layer."""
    net = nn.Sequential()
    net.conv1, net.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
    net.pool = nn.Sequential(nn.ReLU(True), nn.MaxPool2d(3, 2, 1))
    for i, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256)], 1):
        net.add_module(f"layer{i}", nn.Sequential(Block(inputs, outputs), Block(outputs, outputs)))
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    net.load_state_dict({name: weights[name] for name in net.state_dict()})
    net.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, classes))
    return net.to(memory_format=torch.channels_last)


def read(folder: Path, side: int) -> tuple[torch.Tensor, torch.Tensor]:
    files = sorted(folder.glob("*/*"))
    images = [Image.open(f).convert("RGB").resize((side, side), Image.BILINEAR) for f in files]
    labels = np.unique([file.parent.name for file in files], return_inverse=True)[1]
    return torch.tensor(np.array(images)).permute(0, 3, 1, 2).float(), torch.tensor(labels)


def view(x: torch.Tensor, number: int) -> torch.Tensor:
    return (x.flip(-1) if number > 3 else x).rot90(number % 4, (-2, -1))


def main(folder: str, side: int, epochs: int, seed: int) -> None:
    torch.manual_seed(seed)
    (x, y), (test, truth) = (read(Path(folder, split), side) for split in ("train", "test"))
    std, mean = torch.std_mean(x, (0, 2, 3), keepdim=True)
    x, test, net = (x - mean) / std, (test - mean) / std, network(int(y.max()) + 1)

    def logits(images: torch.Tensor) -> torch.Tensor:
        return net(images.contiguous(memory_format=torch.channels_last))

    optimizer = torch.optim.AdamW(net.parameters(), weight_decay=0.05, fused=True)
    steps = len(y) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, epochs * steps)
    for _ in range(epochs):
        for rows in torch.randperm(len(y))[: steps * BATCH].split(BATCH):
            views = torch.stack(
                list(map(view, x[rows], torch.randint(8, (BATCH,)).tolist(), strict=True))
            )
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits(views), y[rows], label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()
    net.eval()
    with torch.no_grad():
        found = [torch.cat([logits(view(b, g)) for b in test.split(BATCH)]) for g in range(8)]
    one, eight = ((v.argmax(1) != truth).float().mean().item() for v in (found[0], sum(found)))
    print(json.dumps({"one_view_error": one, "error": eight}))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
