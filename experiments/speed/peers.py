"""The same work in escnn, torch and mahotas. It runs in their own environment, without JAX."""

import copy
import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from experiments.speed.timing import Task, seconds

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
warnings.simplefilter("ignore")
torch.backends.cudnn.benchmark = True


class Geometric(nn.Module):
    """An escnn module on plain tensors."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.module(self.module.in_type(x)).tensor


class FieldNorm(nn.BatchNorm3d):
    """What escnn's `InnerBatchNorm` does, which takes no volumes."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.training:
            fields = x.unflatten(1, (self.num_features, -1)).flatten(-2)
            return super().forward(fields).reshape(x.shape)
        own = self.running_mean, self.running_var, self.weight, self.bias
        order = x.shape[1] // self.num_features
        return nn.functional.batch_norm(x, *(v.repeat_interleave(order) for v in own))


class Residual(nn.Module):
    def __init__(self, body: nn.Module, skip: nn.Module) -> None:
        super().__init__()
        self.body, self.skip = body, skip

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu_(self.body(x) + self.skip(x))


class Mean(nn.Module):
    def __init__(self, order: int) -> None:
        super().__init__()
        self.order = order

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.flatten(2).mean(2).unflatten(1, (-1, self.order)).mean(2)


class Builder:
    """Lays escnn's layers one after another, and keeps track of their field type."""

    def __init__(self, group: str, channels: int, initialize: bool) -> None:
        import escnn

        self.initialize = initialize
        self.escnn, spaces = escnn.nn, escnn.gspaces
        named = {"p4m": lambda: spaces.flipRot2dOnR2(4), "o": spaces.octaOnR3}
        self.space = named.get(group, lambda: spaces.rot2dOnR2(int(group[1:])))()
        self.flat = self.space.dimensionality == 2
        self.type = self.escnn.FieldType(self.space, [self.space.trivial_repr] * channels)

    def block(
        self, fields: int, size: int, stride: int = 1, pad: bool = True, relu: bool = True
    ) -> nn.Module:
        source, self.type = (
            self.type,
            self.escnn.FieldType(self.space, [self.space.regular_repr] * fields),
        )
        conv = (self.escnn.R2Conv if self.flat else self.escnn.R3Conv)(
            source, self.type, size, size // 2 * pad, stride, bias=False, initialize=self.initialize
        )
        if not self.initialize:  # escnn's own takes minutes on a wide net
            nn.init.normal_(conv.weights, std=(source.size * size**2) ** -0.5)
        norm = Geometric(self.escnn.InnerBatchNorm(self.type)) if self.flat else FieldNorm(fields)
        layers = [Geometric(conv), norm]
        return nn.Sequential(*layers, *[nn.ReLU(inplace=True)] * relu)

    def blur(self) -> nn.Module:
        return Geometric(self.escnn.PointwiseAvgPoolAntialiased(self.type, 0.66, 2))

    def residual(self, fields: int, stride: int, bottleneck: bool) -> nn.Module:
        source, outputs = self.type, fields * (4 if bottleneck else 1)
        body = [self.block(fields, 1)] if bottleneck else []
        body += [self.block(fields, 3, stride)]
        body += [self.block(outputs, 1 if bottleneck else 3, relu=False)]
        if stride == 1 and len(source) == outputs:
            return Residual(nn.Sequential(*body), nn.Identity())
        self.type = source
        return Residual(nn.Sequential(*body), self.block(outputs, 1, stride, relu=False))


def escnn_net(
    name: str, group: str, size: int, channels: int, initialize: bool = False, **options: Any
) -> nn.Module:
    """Our model of this name, with a mean read-out and no dropout."""
    net = Builder(group, channels, initialize)
    order, width = net.space.fibergroup.order(), options.get("width", 1)
    if name == "gcnn":
        layers = [net.block(round(10 * width), 3, pad=False) for _ in range(6)]
        layers.insert(2, nn.MaxPool2d(2) if net.flat else nn.MaxPool3d(2))
    elif name == "allcnn":
        c = {"p4": 48, "p4m": 32}[group]
        plan = [(c, 3), (c, 3), (c, 3, 2), (2 * c, 3), (2 * c, 3), (2 * c, 3, 2), (2 * c, 3)]
        layers = [net.block(*layer) for layer in (*plan, (2 * c, 1))]
    elif name == "ringnet":
        layers = [Geometric(net.escnn.MaskModule(net.type, size, margin=1)), net.block(8, 5)]
        for fields in 12, 16:
            layers += [net.blur(), net.block(fields, 5), net.block(fields, 5)]
    else:
        fields, medium = round(64 * width / order), options.get("stem") == "medium"
        layers = [net.block(fields, 3 if medium else 7, 2), *[nn.MaxPool2d(3, 2, 1)] * (not medium)]
        usual = (3, 4, 6, 3) if name == "resnet50" else (2, 2, 2, 2)
        for stage, depth in enumerate(options.get("depths", usual)):
            for i in range(depth):
                stride = 2 if stage and not i else 1
                layers.append(net.residual(2**stage * fields, stride, name == "resnet50"))
    return nn.Sequential(*layers, Mean(order), nn.Linear(len(net.type), 10))


def exported(module: nn.Module) -> nn.Module:
    """A copy in plain torch, wherever escnn can export a layer."""
    if isinstance(module, Geometric):
        try:
            return module.module.export()
        except NotImplementedError:
            return module
    result = copy.copy(module)
    result._modules = {name: exported(child) for name, child in module._modules.items()}
    return result


def channels_last(net: nn.Module) -> nn.Module:
    """The net on the device, with its ordinary convolutions' weights in that layout."""
    for conv in net.to(DEVICE).modules():
        if isinstance(conv, nn.Conv2d | nn.Conv3d):
            conv.to(memory_format=_LAST[conv.weight.ndim])
    return net


def _products(net: nn.Module, x: torch.Tensor) -> int:
    """The multiply-adds of an exported net's convolutions."""
    counts: list[int] = []
    hooks = [
        conv.register_forward_hook(lambda m, _, y: counts.append(y.numel() * m.weight[0].numel()))
        for conv in net.modules()
        if isinstance(conv, nn.Conv2d | nn.Conv3d)
    ]
    net(x)
    for hook in hooks:
        hook.remove()
    return sum(counts)


def training(net: nn.Module, dtype: str) -> Callable[[torch.Tensor], Any]:
    optimizer = torch.optim.SGD(net.parameters(), 1e-3, 0.9)

    def step(x: torch.Tensor) -> float:
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, dtype == "bfloat16"):
            loss = nn.functional.cross_entropy(net(x), torch.arange(len(x), device=DEVICE) % 10)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def inference(net: nn.Module, dtype: str) -> Callable[[torch.Tensor], Any]:
    def infer(x: torch.Tensor) -> Any:
        with torch.no_grad(), torch.autocast(DEVICE, torch.bfloat16, dtype == "bfloat16"):
            return net(x).cpu()

    return infer


def _fastest(functions: list[Callable[[torch.Tensor], Any]], x: torch.Tensor) -> Callable[[], Any]:
    """The quickest pairing of a function with a memory layout, chosen in the first call."""
    layouts = torch.contiguous_format, _LAST[x.ndim]
    images = [torch.empty_like(x, memory_format=layout).copy_(x) for layout in layouts]
    calls = [functools.partial(function, x) for function in functions for x in images]
    for call in calls:
        call()
    best = functools.cache(lambda: min(calls, key=seconds))
    return lambda: best()()


def model(
    name: str, group: str, shape: list[int], dtype: str, options: dict[str, Any]
) -> dict[str, Task]:
    """escnn's training step and inference, each in its fastest form."""
    x = torch.randn(shape[0], shape[-1], *shape[1:-1], device=DEVICE)
    net, frozen = (escnn_net(name, group, *shape[-2:], **options).to(DEVICE) for _ in range(2))
    frozen.eval()
    plain = exported(frozen).to(DEVICE)
    last = channels_last(exported(frozen))
    facts = {"products": _products(plain, x)}
    return {
        "train": Task(_fastest([training(net, dtype)], x), facts),
        "infer": Task(_fastest([inference(n, dtype) for n in (frozen, plain, last)], x), facts),
    }


def vgg(width: float, shape: list[int], **_: Any) -> dict[str, Task]:
    """A training step of plain VGG19, channels-last, with no penalty."""
    layers: list[nn.Module] = []
    source = shape[3]
    for depth, full in zip((2, 2, 4, 4, 4), (64, 128, 256, 512, 512), strict=True):
        for channels in [round(full * width)] * depth:
            conv = nn.Conv2d(source, channels, 3, padding=1, bias=False)
            layers += [conv, nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
            source = channels
        layers.append(nn.MaxPool2d(2))
    layers.append(Mean(1))
    for _ in range(2):
        layers += [nn.Linear(source, source, bias=False), nn.BatchNorm1d(source), nn.ReLU()]
    net = nn.Sequential(*layers, nn.Linear(source, 10)).to(
        DEVICE, memory_format=torch.channels_last
    )
    x = torch.randn(shape, device=DEVICE).permute(0, 3, 1, 2)
    return {"train": Task(functools.partial(training(net, "float32"), x), {})}


def zernike(size: int, orders: list[int]) -> dict[str, Task]:
    """mahotas' magnitudes of one image, at each order."""
    from mahotas.features import zernike_moments

    image, middle = np.random.default_rng(0).random((size, size)), ((size - 1) / 2,) * 2
    return {
        str(order): Task(functools.partial(zernike_moments, image, size / 2, order, middle), {})
        for order in orders
    }


def turned(pairs: str, seeds: int) -> dict[str, Task]:
    """For fresh C8 nets, the features before the dense layer of upright and turned images."""
    x, found = torch.from_numpy(np.load(pairs)).movedim(-1, 2), []
    for seed in range(seeds):
        torch.manual_seed(seed)
        with torch.no_grad():
            net = escnn_net("ringnet", "c8", x.shape[-1], x.shape[2], initialize=True)[:-1]
            found.append(net(x.flatten(0, 1)).unflatten(0, x.shape[:2]).tolist())
    return {"features": Task(lambda: None, {"features": found})}
