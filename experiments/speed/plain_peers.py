"""Plain nets in torch, channels-last: what a user would run with no group at all."""

from typing import Any

import torch
from torch import nn

from experiments import finetuning_peer
from experiments.speed import peers
from experiments.speed.timing import Task


class PixelNorm(nn.LayerNorm):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


class ConvNeXtBlock(nn.Module):
    def __init__(self, c: int) -> None:
        super().__init__()
        self.depthwise, self.scale = nn.Conv2d(c, c, 7, 1, 3, groups=c), nn.Parameter(torch.ones(c))
        dense = nn.Linear(c, 4 * c), nn.GELU(), nn.Linear(4 * c, c)
        self.pointwise = nn.Sequential(nn.LayerNorm(c), *dense)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + (self.scale * self.pointwise(self.depthwise(x).movedim(1, -1))).movedim(-1, 1)


def _convnext() -> nn.Module:
    layers = [nn.Conv2d(3, 96, 4, 4), PixelNorm(96)]
    for c, depth in (96, 3), (192, 3), (384, 9), (768, 3):
        layers += [PixelNorm(c // 2), nn.Conv2d(c // 2, c, 2, 2)] if c > 96 else []
        layers += [ConvNeXtBlock(c) for _ in range(depth)]
    return nn.Sequential(*layers, PixelNorm(768), peers.Mean(1), nn.Linear(768, 10))


def model(name: str, shape: list[int], orbit: bool = False, **_: Any) -> dict[str, Task]:
    """A step and inference. With `orbit`, of the fine-tuned ResNet on eight views."""
    if orbit:
        net = finetuning_peer.network(10)
    elif name == "convnext":
        net = _convnext()
    else:  # escnn's export is the ordinary net with as many channels
        net = peers.exported(peers.escnn_net(name, "p4m", *shape[2:]).eval())
    net = peers.channels_last(net)
    x = torch.randn(shape, device=peers.DEVICE).permute(0, 3, 1, 2)
    step, infer = peers.training(net, "float32"), peers.inference(net, "float32")

    def train() -> Any:
        net.train()
        return step(x)

    def predict() -> Any:
        net.eval()
        views = (finetuning_peer.view(x, g) for g in range(8 if orbit else 1))
        return sum(infer(view.contiguous(memory_format=torch.channels_last)) for view in views)

    return {"train": Task(train, {}), "infer": Task(predict, {})}
