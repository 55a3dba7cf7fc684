"""Heads: modules from a backbone's feature maps, finest first, to outputs."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from gequiv_jax import groups, ops, orim
from gequiv_jax.groups import GroupLike
from gequiv_jax.nn.blocks import Blocks, Numerics
from gequiv_jax.nn.layers import GroupPool, MomentReadout, Resize
from gequiv_jax.ops.fields import PoolMode
from gequiv_jax.ops.sampling import dims_of
from gequiv_jax.ops.vectors import VectorKind
from gequiv_jax.orim.basis import Disk

Pooling = Literal["mean", "max", "zernike", "pseudo_zernike", "fourier_mellin"]


def _space(group: GroupLike | None, x: Array | None = None) -> tuple[int, ...]:
    """The spatial axes of a feature map."""
    return tuple(range(-2 - dims_of(group, features=x), -2))


def _layers(head: Any, x: Array, train: bool, centered: bool = True) -> Blocks:
    """Layers on a head's group, or plain ones if the map `x` has one orientation."""
    group = groups.get(head.group)
    return Blocks(head, train, group if x.shape[-2] > 1 else group.plain, None, centered)


def _decoded(maps: Sequence[Array], layers: Blocks) -> Array:
    """From the coarsest map up: resizes, joins the next map, and convolves twice."""
    plain = maps[-1].shape[-2] == 1
    *skips, x = (ops.merge_group(x)[..., None, :] if plain else x for x in maps)
    for level, skip in reversed(list(enumerate(skips))):
        fields, size = skip.shape[-1], tuple(skip.shape[i] for i in _space(layers.group))
        x = Resize(size, name=f"resize{level}")(layers.conv(x, fields, 1, f"conv_up{level}"))
        x = layers.block(jnp.concatenate([skip, x], axis=-1), fields, 3, f"_up{level}_a")
        x = layers.block(x, fields, 3, f"_up{level}_b")
    return x


class InvariantHead(Numerics):
    """An invariant vector from the last map, then dense layers: `[..., features]`.

    Attributes:
        features: The number of outputs.
        readout: The "mean" or "max" over space and the group, or a family of moments.
        order: The moments' highest order, by default the paper's. `disk` and `central` are as in
            `orim.moments`.
        standardize: Whether the moments are batch-normalised.
        hidden: The widths of hidden layers, each with batch norm and ReLU.
        dropout: The rate before each dense layer.
        hidden_dropout: The rate after hidden layers, if `dropout` is 0.
        group: Needed for volumes, as it says that space has three axes.

    >>> import jax, numpy as np, gequiv_jax as gx
    >>> maps = [np.ones((2, 8, 8, 4, 3), np.float32)]
    >>> head = gx.nn.InvariantHead(5, "zernike")
    >>> jax.eval_shape(head.init_with_output, jax.random.key(0), maps)[0].shape
    (2, 5)
    """

    features: int
    readout: Pooling = "mean"
    order: int | None = None
    disk: Disk = "outer"
    central: bool = False
    standardize: bool = True
    hidden: tuple[int, ...] = ()
    dropout: float = 0.0
    hidden_dropout: float = 0.0
    group: GroupLike | None = None

    @nn.nowrap
    def _invariants(self, x: Array, layers: Blocks) -> Array:
        if self.readout not in get_args(Pooling):
            raise ValueError(
                f"Expected a readout among {', '.join(get_args(Pooling))}, got {self.readout!r}."
            )
        if self.readout == "mean" or self.readout == "max":
            return (jnp.max if self.readout == "max" else jnp.mean)(x, (*_space(self.group, x), -2))
        order = orim.FAMILIES[self.readout].usual_order if self.order is None else self.order
        settings = self.readout, order, self.disk, self.central, self.group
        x = MomentReadout(*settings, name="moments")(x)
        if not self.standardize:
            return x
        # Some moments vanish by symmetry; a larger epsilon keeps their rounding noise small.
        return layers.norm(x, "standardize", epsilon=1e-4, use_scale=False, use_bias=False)

    @nn.compact
    def __call__(self, maps: Sequence[Array], train: bool = False) -> Array:
        layers = Blocks(self, train)
        x = layers.drop(self._invariants(maps[-1], layers), self.dropout, "head_dropout")
        for i, width in enumerate(self.hidden):
            alone = len(self.hidden) == 1
            x = layers.dense(x, width, "hidden" if alone else f"dense{i}", use_bias=False)
            x = nn.relu(layers.norm(x, "hidden_norm" if alone else f"dense_norm{i}"))
            x = layers.drop(x, self.dropout or self.hidden_dropout, f"hidden_dropout{i}")
        return layers.dense(x, self.features, "classes")


class LinearHead(Numerics):
    """A linear, invariant head for fine-tuning: `[..., features]`.

    It takes the mean and the maximum over space of every map, batch-normalises them, averages them
    over the group, and applies one dense layer, which starts at zero. So on an `Orbit` the outputs
    are the mean of the views' outputs, and one view is enough to train on.

    Attributes:
        features: The number of outputs.
        dropout: The rate before the dense layer.
        group: Needed for volumes, as it says that space has three axes.
    """

    features: int
    dropout: float = 0.0
    group: GroupLike | None = None

    @nn.compact
    def __call__(self, maps: Sequence[Array], train: bool = False) -> Array:
        layers, space = Blocks(self, train), _space(self.group, maps[-1])
        x = jnp.concatenate([pool(x, space) for pool in (jnp.mean, jnp.max) for x in maps], -1)
        x = layers.norm(x, "standardize", use_scale=False, use_bias=False)
        x = layers.drop(x.mean(-2), self.dropout, "head_dropout")
        return layers.dense(x, self.features, "classes", kernel_init=nn.initializers.zeros)


class ConvHead(Numerics):
    """Cohen and Welling's invariant head, `[..., features]`.

    It is a group convolution of the last map to the outputs, pooling over the group, and the mean
    over space.

    Attributes:
        features: The number of outputs.
        group: That of the map. A map with one orientation is convolved as a plain one.
        kernel_size: The convolution is not padded, unless the map is smaller than this.
        mode: The pooling over the group.
        centered: As in `GroupConv`.
        dropout: The rate before the convolution.
    """

    features: int
    group: GroupLike = "p4"
    kernel_size: int = 1
    mode: PoolMode = "mean"
    centered: bool = True
    dropout: float = 0.0

    @nn.compact
    def __call__(self, maps: Sequence[Array], train: bool = False) -> Array:
        x, space = maps[-1], _space(self.group)
        layers = _layers(self, x, train, self.centered)
        padding = "VALID" if min(x.shape[i] for i in space) >= self.kernel_size else "SAME"
        x = layers.drop(x, self.dropout, "head_dropout")
        x = layers.conv(x, self.features, self.kernel_size, "classes", padding=padding)
        return ops.group_pool(x, self.mode).mean([i + 1 for i in space])


class DenseHead(Numerics):
    """A U-Net's decoder: outputs `[..., h, w, features]` for each pixel of the finest map.

    From the coarsest map up, it resizes, joins the next map, and convolves twice. The outputs
    turn with the input.

    Attributes:
        features: The number of outputs for each pixel.
        group: That of the maps. If the last has one orientation, all are read as plain maps.
    """

    features: int
    group: GroupLike = "p4"

    @nn.compact
    def __call__(self, maps: Sequence[Array], train: bool = False) -> Array:
        layers = _layers(self, maps[-1], train)
        x = _decoded(maps, layers)
        if dims_of(self.group) == 3 and x.shape[-1] <= self.features:
            # A field pools to one number, and a net for volumes may have fewer than its classes.
            x = layers.block(x, self.features + 1, 1, "_widen")
        return layers.dense(GroupPool("mean", name="group_pool")(x), self.features, "classes")


class VectorHead(Numerics):
    """Vectors that turn with the input: one `[..., d]` for each image, or one for each pixel.

    It is a 1x1 group convolution and `ops.to_vectors`, so `d` is 2, or 3 for volumes.

    Attributes:
        group: That of the maps.
        kind: "vectors", or "axes", which have no head or tail; see `ops.from_vectors`.
        dense: If True, it has the decoder of `DenseHead`, and gives `[..., h, w, d]`. Otherwise it
            takes the mean of the last map.
        features: If given, the number of vectors, on a last axis: `[..., d, features]`.

    >>> import jax, numpy as np, gequiv_jax as gx
    >>> maps = [np.ones((5, 8, 8, 4, 3), np.float32)]
    >>> jax.eval_shape(gx.nn.VectorHead("p4").init_with_output, jax.random.key(0), maps)[0].shape
    (5, 2)
    """

    group: GroupLike = "p4"
    kind: VectorKind = "vectors"
    dense: bool = False
    features: int | None = None

    @nn.compact
    def __call__(self, maps: Sequence[Array], train: bool = False) -> Array:
        layers, space = _layers(self, maps[-1], train), _space(self.group)
        x = _decoded(maps, layers) if self.dense else maps[-1].mean(space, keepdims=True)
        fields = len(space) * (self.features or 1)
        x = layers.conv(x, fields, 1, "vectors", use_bias=True)
        y = ops.to_vectors(x if self.dense else x.squeeze(space), layers.group, self.kind)
        return y if self.features else y[..., 0]
