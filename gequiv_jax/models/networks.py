"""Whole models: a head on a backbone."""

from typing import Any, Literal, get_args

import flax.linen as nn
import jax
import numpy as np
from jax import Array

from gequiv_jax import groups, ops
from gequiv_jax import nn as gnn
from gequiv_jax.fields import Natural, Rate
from gequiv_jax.models import backbones
from gequiv_jax.models.pretrained import BACKBONES
from gequiv_jax.models.pretrained.segmenter import Segmenter
from gequiv_jax.ops.sampling import dims_of
from gequiv_jax.orim.basis import Disk

Readout = Literal["cohen", "mean", "max", "zernike", "pseudo_zernike", "fourier_mellin"]
READOUTS = get_args(Readout)


class Model(nn.Module):
    """Any head on any backbone, called as `model.apply(variables, images, train=False)`.

    Attributes:
        backbone: Called as `backbone(images, train)`. It gives one map or a list, finest first,
            each `[..., h, w, G, C]` or plain `[..., h, w, C]`.
        head: Called as `head(maps, train)`. Outputs for each pixel are resized to the images' size.

    >>> import numpy as np, gequiv_jax as gx
    >>> model = gx.models.Model(gx.models.create_backbone("resnet10"), gx.nn.DenseHead(2))
    >>> gx.models.count_parameters(model) > gx.models.count_parameters(model.backbone)
    True
    """

    backbone: nn.Module
    head: nn.Module

    def __call__(self, x: Array, train: bool = False) -> Array:
        group = getattr(self.head, "group", None)
        if dims_of(getattr(self.backbone, "group", group)) > dims_of(group):
            raise ValueError("Expected a head with the group of its backbone, which takes volumes.")
        maps = jax.tree.leaves(self.backbone(x, train))
        y = self.head([m[..., None, :] if m.ndim == x.ndim else m for m in maps], train)
        space = slice(x.ndim - 1 - dims_of(group), x.ndim - 1)
        if y.ndim >= x.ndim and y.shape[space] != x.shape[space]:
            return ops.resize(y, x.shape[space], lifted=y.ndim > x.ndim, group=group)
        return y


class Network(backbones.Backbone, kw_only=True):
    """A backbone with its usual head, whose fields and layers lie side by side.

    Call it as `model.apply(variables, images, train=False)`. Training needs
    `mutable="batch_stats"` and a "dropout" key. It has every field of `Backbone`.

    Attributes:
        num_classes: The number of outputs.
        output_scale: If given, a factor for each output. `output_shift` is then added.
    """

    num_classes: int = 10
    output_scale: tuple[float, ...] = ()
    output_shift: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if self.num_classes < 1:
            raise ValueError(f"Expected a positive num_classes, got {self.num_classes}.")
        super().__post_init__()

    @nn.nowrap
    def make_head(self) -> nn.Module:
        """The head that the fields describe."""
        raise NotImplementedError

    @nn.nowrap
    def outputs(self, maps: list[Array], train: bool) -> Array:
        """Runs the head."""
        head = self.make_head()
        nn.share_scope(self, head)
        return head(maps, train)

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        y = self.outputs(self.feature_maps(x, train), train)
        if self.output_scale:
            return y * np.array(self.output_scale, "f4") + np.array(self.output_shift or 0, "f4")
        return y


class Classifier(Network, kw_only=True):
    """A network that gives invariant logits `[..., num_classes]`.

    Attributes:
        readout: "cohen" for a `ConvHead`, or the read-out of an `InvariantHead`. `order`, `disk`,
            `central` and `standardize` are that head's too.
        head_dropout: The rate before each of the head's layers.
        hidden: The width of a hidden layer, or 0 for none.
    """

    readout: Readout = "mean"
    order: int | None = None
    disk: Disk = "outer"
    central: bool = False
    standardize: bool = True
    head_dropout: Rate = 0.0
    hidden: Natural = 0

    def __post_init__(self) -> None:
        if self.readout not in READOUTS:
            raise ValueError(
                f"Expected a readout among {', '.join(READOUTS)}, got {self.readout!r}."
            )
        super().__post_init__()

    @nn.nowrap
    def head_fields(self) -> dict[str, Any]:
        """The head's fields that are particular to the architecture."""
        return {}

    @nn.nowrap
    def make_head(self) -> nn.Module:
        shared = {"features": self.num_classes, "dropout": self.head_dropout, **self.numerics()}
        shared["group"] = self.group
        if self.readout == "cohen":
            own: dict[str, Any] = {"centered": self.centered}
            return gnn.ConvHead(**shared | own | self.head_fields())
        own = {n: getattr(self, n) for n in ("readout", "order", "disk", "central", "standardize")}
        own["hidden"] = (self.hidden,) * bool(self.hidden)
        return gnn.InvariantHead(**shared | own | self.head_fields())

    @nn.nowrap
    def outputs(self, maps: list[Array], train: bool) -> Array:
        if self.strategy is not None and self.readout == "mean":  # as the baseline's, of channels
            maps = [ops.merge_group(maps[-1])[..., None, :]]
        return super().outputs(maps, train)


class GCNN(backbones.GCNN, Classifier, kw_only=True):
    """A `Classifier` on `backbones.GCNN`.

    By default the moment read-outs pad two layers, which leaves an 8x8 map of a digit. Cohen's
    read-out is a 4x4 convolution, and the maximum over the group.
    """

    readout: Readout = "pseudo_zernike"

    @property
    def usual_padded(self) -> int:
        return 0 if self.readout in ("cohen", "mean", "max") else 2

    @nn.nowrap
    def head_fields(self) -> dict[str, Any]:
        return {"kernel_size": 4, "mode": "max"} if self.readout == "cohen" else {}


class RingNet(backbones.RingNet, Classifier, kw_only=True):
    """A `Classifier` on `backbones.RingNet`, by default with pseudo-Zernike moments."""

    readout: Readout = "pseudo_zernike"


class AllCNN(backbones.AllCNN, Classifier, kw_only=True):
    """A `Classifier` on `backbones.AllCNN`, by default with pseudo-Zernike moments."""

    readout: Readout = "pseudo_zernike"


class VGG19(backbones.VGG19, Classifier, kw_only=True):
    """A `Classifier` on `backbones.VGG19`, with two hidden layers that each have dropout of 0.3.

    They are `hidden` wide, or by default 512 times the width and at least 64.
    """

    @nn.nowrap
    def head_fields(self) -> dict[str, Any]:
        if self.readout == "cohen":
            return {}
        return {
            "hidden": (self.hidden or max(64, round(512 * self.width)),) * 2,
            "hidden_dropout": 0.3 if self.dropout is None else self.dropout,
        }


class ResNet(backbones.ResNet, Classifier, kw_only=True):
    """A `Classifier` on `backbones.ResNet`, by default with the mean as its read-out."""


class WideResNet(backbones.WideResNet, Classifier, kw_only=True):
    """A `Classifier` on `backbones.WideResNet`, by default with the mean as its read-out."""


class ConvNeXt(backbones.ConvNeXt, Classifier, kw_only=True):
    """A `Classifier` on `backbones.ConvNeXt`, by default with the mean as its read-out."""


class UNet(backbones.UNet, Network, kw_only=True):
    """A `DenseHead` on `backbones.UNet`.

    It gives logits `[..., H, W, num_classes]` that turn with the image, at any size.
    """

    @nn.nowrap
    def make_head(self) -> nn.Module:
        return gnn.DenseHead(self.num_classes, self.group, **self.numerics())


class Pretrained(backbones.Pretrained, Classifier, kw_only=True):
    """A `Classifier` on `backbones.Pretrained`.

    With the mean as its read-out and no hidden layer, its head is a `LinearHead`, and on a group
    of grid symmetries it trains on one random view of each image. Other heads mix the views, and
    train on all of them.
    """

    @property
    def averages_views(self) -> bool:
        """Whether the logits are the mean of each view's."""
        return self.readout == "mean" and not self.hidden

    @property
    def trains_on_one_view(self) -> bool:
        return self.averages_views and groups.get(self.group).on_grid

    @nn.nowrap
    def make_head(self) -> nn.Module:
        if not self.averages_views:
            return super().make_head()
        return gnn.LinearHead(self.num_classes, self.head_dropout, **self.numerics())


class PretrainedUNet(backbones.Pretrained, Network, kw_only=True):
    """A plain encoder-decoder on published weights: logits `[..., H, W, num_classes]`.

    They are the mean over the orbit, and so turn with the image. Training runs the upright view
    alone, at the plain net's cost, so give it examples in all their views.
    """

    @property
    def trains_on_one_view(self) -> bool:
        return True

    @nn.nowrap
    def feature_maps(self, x: Array, train: bool) -> list[Array]:
        self.start_from_weights(x.shape[-1])
        kind = BACKBONES[self.architecture]
        plain = Segmenter(kind, self.stages, self.num_classes, parent=None, **self.numerics())
        return [gnn.Orbit(plain, "z2" if train else self.group, name="orbit")(x, train)]

    @nn.nowrap
    def outputs(self, maps: list[Array], train: bool) -> Array:
        return maps[0].mean(-2)
