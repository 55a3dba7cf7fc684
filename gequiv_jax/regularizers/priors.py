"""The table of soft priors, and how one is put on any Linen model."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util
from jax import Array

from gequiv_jax import groups, ops
from gequiv_jax.groups import Group, GroupLike
from gequiv_jax.regularizers import activations, weights

Tree = Mapping[str, Any]
StrategyName = Literal["baseline", "hard", "decay", "align", "comp", "fixed", "learn"]


def _flat(tree: Tree) -> dict[str, Any]:
    return traverse_util.flatten_dict(dict(tree), sep="/")


def _is_dropout(module: Any) -> bool:
    return type(module).__name__ == "Dropout" and module.rate > 0


@dataclasses.dataclass(frozen=True)
class _OfKernels:
    """The sum of `penalty(kernel, lifting, group)` over a prior's layers."""

    penalty: Callable[..., Array]

    def __call__(self, prior: Prior, variables: Tree, *_: Any) -> Array:
        params = _flat(variables["params"])
        terms = [
            weights.comp(params[f"{layer}/residue"])
            if f"{layer}/residue" in params
            else self.penalty(params[f"{layer}/kernel"], layer in prior.lifting, prior.group)
            for layer in prior.layers
        ]
        return jnp.stack(terms).sum()


def _least_residue(kernel: Array, lifting: bool, group: Group) -> Array:
    """`comp` of a kernel that is not stored as a stack plus a residue."""
    return weights.comp(kernel - weights.project(kernel, lifting, group))


def _fixed(prior: Prior, variables: Tree, images: Array, sown: Tree) -> Array:
    return activations.fixed(prior.responses(variables, images, sown), prior.group)


def _learn(prior: Prior, variables: Tree, images: Array, sown: Tree) -> Array:
    matrix = _flat(variables["params"])[prior.channel_map]
    return activations.learn(prior.responses(variables, images, sown), matrix)


class Strategy(NamedTuple):
    """What a strategy needs.

    Attributes:
        tying: How `nn.SoftConv` stores the kernels. None stands for no soft layers.
        penalty_weight: The default lambda.
        penalty: `(prior, variables, images, intermediates)` to a number.
        curvature: For a penalty that is a squared distance, its second derivative, given G.
    """

    tying: Literal["free", "start_hard", "residue"] | None = None
    penalty_weight: float = 0.0
    penalty: Callable[..., Array] | None = None
    curvature: Callable[[int], float] | None = None

    @property
    def of_kernels(self) -> bool:
        """Whether the penalty reads the kernels alone, and no image."""
        return isinstance(self.penalty, _OfKernels)


STRATEGIES = {
    "baseline": Strategy(),
    "hard": Strategy(),
    "decay": Strategy("free", 0.1, _OfKernels(weights.decay), lambda order: 2 * order),
    "align": Strategy("free", 1.0, _OfKernels(weights.align)),
    "comp": Strategy("residue", 0.1, _OfKernels(_least_residue), lambda _: 2),
    "fixed": Strategy("start_hard", 1.0, _fixed),
    "learn": Strategy("start_hard", 0.1, _learn),
}


def check_strategy(strategy: str, group: GroupLike) -> None:
    """Refuses an unknown strategy, and a group that it cannot work with."""
    group = groups.get(group)
    if strategy not in STRATEGIES:
        raise ValueError(f"Expected a strategy among {', '.join(STRATEGIES)}, got {strategy!r}.")
    if strategy == "learn" and group != groups.get("p4"):
        raise ValueError(f"Expected the group p4 for the strategy learn, got {group}.")
    if STRATEGIES[strategy].penalty and (group.order == 1 or not group.on_grid):
        raise ValueError(
            f"Expected a group of grid symmetries, such as p4 or p4m, for the strategy "
            f"{strategy}, got {group}."
        )


class _Reached(Exception):
    """Ends a model's call early, with one layer's output."""


@dataclasses.dataclass(frozen=True, eq=False)
class Prior:
    """A soft prior on the first layers of a Linen model. Make one with `Prior.on`.

    `prior(variables, images)` is the penalty, a pure function. Add `prior.weight` times that to
    a loss, or give `make_train_step` a `Penalty(prior.weight, prior)`.

    >>> import flax.linen as nn, jax, numpy as np, gequiv_jax as gx
    >>> model, images = nn.Sequential([nn.Conv(4, (3, 3))]), np.ones((1, 5, 5, 1), np.float32)
    >>> prior = gx.regularizers.Prior.on(model, images, "decay", until="layers_0")
    >>> prior.layers, prior.weight
    (('layers_0',), 0.1)
    """

    model: nn.Module
    strategy: str
    weight: float
    group: Group
    layers: tuple[str, ...]
    lifting: tuple[str, ...]
    until: str
    channels: int
    drops: bool
    model_kwargs: Mapping[str, Any]

    @classmethod
    def on(
        cls,
        model: nn.Module,
        images: Any,
        strategy: StrategyName,
        until: str,
        *,
        group: GroupLike = "p4",
        weight: float | None = None,
        **model_kwargs: object,
    ) -> Prior:
        """Finds the convolutions that a model calls up to a layer. It computes nothing.

        Args:
            model: Its convolutions are Flax's or `nn.SoftConv`, with channel counts that the
                group's order divides, and not inside a lifted transform such as `nn.scan`.
            images: `[N, H, W, C]`, of which only the shape is used.
            strategy: One of `STRATEGIES` that has a penalty.
            until: The path of the last layer under the prior, such as "Conv_1" or "stem/pool".
                The penalties on activations compare its outputs.
            group: "p4", "p4m" or another group of grid symmetries.
            weight: The penalty's lambda, by default the strategy's.
            **model_kwargs: What the model is called with in training, such as `train=True`.
        """
        check_strategy(strategy, group)
        if STRATEGIES[strategy].penalty is None:
            raise ValueError(f"Expected a strategy with a penalty, got {strategy!r}.")
        inputs: dict[str, Any] = {}
        outputs: dict[str, Any] = {}
        dropped = []

        def watch(call: Callable[..., Any], args: Any, options: Any, context: Any) -> Any:
            module, path = context.module, "/".join(context.module.path)
            if context.method_name != "__call__":
                return call(*args, **options)
            y = args[0] if _is_dropout(module) else call(*args, **options)
            if until not in outputs:
                dropped.append(_is_dropout(module))
                outputs[path] = y
                if isinstance(module, nn.Conv) or hasattr(module, "tying"):
                    inputs[path] = args[0]
            return y

        keywords: dict[str, Any] = model_kwargs
        with nn.intercept_methods(watch):
            jax.eval_shape(lambda x: model.init(jax.random.key(0), x, **keywords), images)
        if until not in outputs or not inputs:
            names = ", ".join(filter(None, outputs))
            raise ValueError(
                f"Expected a layer from a convolution on, among {names}, got {until!r}."
            )
        first = next(iter(inputs.values()))
        return cls(
            model,
            strategy,
            STRATEGIES[strategy].penalty_weight if weight is None else weight,
            groups.get(group),
            tuple(inputs),
            tuple(layer for layer, x in inputs.items() if x is first),
            until,
            math.prod(outputs[until].shape[1 + groups.get(group).dims :]),
            any(dropped),
            model_kwargs,
        )

    @property
    def channel_map(self) -> str:
        """The path of the matrix that `learn` trains."""
        return "/".join([*self.until.split("/")[:-1], "channel_map"])

    def start(self, params: Tree) -> dict[str, Any]:
        """Freshly drawn parameters as the strategy starts from.

        `fixed` and `learn` start from exact stacks, and `learn` has one more parameter. Our own
        backbones are initialised so already.
        """
        flat = _flat(params)
        for layer in self.layers if STRATEGIES[self.strategy].tying == "start_hard" else ():
            copies = ops.kernel_copies(flat[f"{layer}/kernel"], self.group, layer in self.lifting)
            flat[f"{layer}/kernel"] = ops.expand_kernel(copies[0], self.group)
        if self.strategy == "learn":
            flat[self.channel_map] = activations.channel_shift(self.channels)
        return traverse_util.unflatten_dict(flat, sep="/")

    def responses(self, variables: Tree, images: Array, intermediates: Tree) -> list[Array]:
        """The output of the layer `until` for each moved image, with no dropout.

        The running statistics that these passes would update are thrown away.
        """

        def stop(call: Callable[..., Any], args: Any, options: Any, context: Any) -> Any:
            if context.method_name != "__call__":
                return call(*args, **options)
            y = args[0] if _is_dropout(context.module) else call(*args, **options)
            if "/".join(context.module.path) == self.until:
                raise _Reached(y)
            return y

        def respond(x: Array) -> Array:
            try:
                with nn.intercept_methods(stop):
                    self.model.apply(variables, x, mutable=True, **self.model_kwargs)
            except _Reached as reached:
                return reached.args[0]
            raise ValueError(f"The model did not call its layer {self.until!r}.")

        # A layer that has sown its output saves the upright pass.
        (upright,) = _flat(intermediates).get(f"{self.until}/__call__", (None,))
        maps = activations.responses(respond, images, self.group, None if self.drops else upright)
        return [y.reshape(*y.shape[: 1 + self.group.dims], -1) for y in maps]

    def __call__(self, variables: Tree, images: Array, intermediates: Tree | None = None) -> Array:
        """The penalty, before its weight, of the model's `variables` on `images` `[N, H, W, C]`."""
        penalty = STRATEGIES[self.strategy].penalty
        assert penalty is not None
        return penalty(self, variables, images, intermediates or {})

    def of_params(self, params: Tree) -> Array:
        """The penalty of a strategy that reads the kernels alone, and so needs no images."""
        return self({"params": params}, jnp.zeros(()))

    def damped(self, gradients: Tree, learning_rate: float) -> Tree:
        """Gradients with which plain descent stays stable, however large the weight.

        Descent on a squared distance diverges once rate times curvature passes 2. Past 1, this
        shrinks the part of the gradient along that distance, which moves no minimum.
        """
        rule = STRATEGIES[self.strategy].curvature
        curvature = rule(self.group.order) if rule else 0
        if (stiffness := learning_rate * self.weight * curvature) <= 1:
            return gradients
        # The gradient of a squared distance projects on the directions that it measures.
        along = jax.grad(self.of_params)(gradients)
        share = (1 - 1 / stiffness) / curvature
        return jax.tree.map(lambda g, a: g - share * a, gradients, along)
