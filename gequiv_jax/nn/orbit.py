"""Any module from images to maps, made equivariant by running it on an image's orbit."""

import itertools
from collections.abc import Callable
from typing import Any, Literal, get_args

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from gequiv_jax import groups, shapes
from gequiv_jax.groups import Group, GroupLike
from gequiv_jax.ops.views import canonical_view, random_view, view_sizes

Views = Literal["all", "canonical", "random"]


def _on_all_views(function: Callable[[Array], Any], images: Array, group: Group) -> Any:
    """Maps `[N, h, w, G, C]`, from one call for each shape in the orbit of `[N, H, W, C]`.

    Each element is split as `grid * turn`, where only the turn interpolates. Moving the input on
    the grid then permutes the views exactly, whatever the turn does to the corners.
    """
    batches: dict[tuple[int, ...], dict[tuple[int, int], Array]] = {}
    turns = range(group.order // len(group.grid_elements))
    for grid, turn in itertools.product(group.grid_elements, turns):
        view = groups.act_on_image(images, group.inverses[grid], group)
        view = groups.act_on_image(view, group.inverses[turn], group)
        batches.setdefault(view.shape[1:], {})[grid, turn] = view

    def gather(*outputs: Array) -> Array:
        fields = {}
        for views, y in zip(batches.values(), outputs, strict=True):
            maps = jnp.unstack(y.reshape(images.shape[0], len(views), *y.shape[1:]), axis=1)
            for (grid, turn), one in zip(views, maps, strict=True):
                turned = groups.act_on_image(one, turn, group).astype(y.dtype)
                fields[group.table[grid, turn]] = groups.act_on_image(turned, grid, group)
        found = sorted({field.shape[1:] for field in fields.values()})
        if len(found) > 1:
            raise ValueError(
                f"Expected the module's maps to have one shape once turned back, got {found}. "
                "It must treat height and width alike."
            )
        return jnp.stack([fields[g] for g in range(group.order)], axis=-2)

    # An image's views stay together, so that dropout's draws do not depend on the devices.
    stacks = (jnp.stack(list(v.values()), 1).reshape(-1, *shape) for shape, v in batches.items())
    return jax.tree.map(gather, *map(function, stacks))


class Orbit(nn.Module):
    """Lifts any module `F` from images to maps onto a group: `Phi(x)[g] = g . F(g^-1 . x)`.

    The result is a feature map, exactly equivariant under the group's grid elements whatever the
    module's strides, padding or weights. Elements off the grid are approximate. Group
    convolutions, read-outs and decoders go on top.

    Attributes:
        module: Maps images `[N, H, W, C]` to a map `[N, h, w, F]`, or to a pytree of them. Its
            variables are under "module". Inside another module's compact method, make it with
            `parent=None` for that, or Flax gives it to the outer module.
        group: The group.
        views: "all" runs every view, with those of one shape in one batch. The other two run one
            view of each image, at the plain module's cost, and leave its maps in that view's
            frame, so they suit invariant read-outs only. "canonical" is for inference: its maps
            are the same for every turn or mirror of the input (see `ops.canonical_view`).
            "random" is for training, and draws from the "dropout" stream. Oblong images are also
            turned together in half of the batches, which compiles the module twice.
        axis_name: The axis of devices. With it, random views do not depend on their number.

    >>> orbit = Orbit(nn.Conv(5, (3, 3), strides=2), "p4m")
    >>> maps, variables = orbit.init_with_output(jax.random.key(0), jnp.ones((2, 8, 6, 3)))
    >>> maps.shape, list(variables["params"])
    ((2, 4, 3, 8, 5), ['module'])
    """

    module: Callable[..., Any]
    group: GroupLike
    views: Views = "all"
    axis_name: str | None = None

    def __post_init__(self) -> None:
        groups.get(self.group)
        if self.views not in get_args(Views):
            raise ValueError(
                f"Expected views among {', '.join(get_args(Views))}, got {self.views!r}."
            )
        super().__post_init__()

    def __call__(self, images: Array, *args: Any, **model_kwargs: object) -> Any:
        """The module's maps on the group.

        Args:
            images: `[..., H, W, C]`.
            *args: Passed to the module as they are, as are the keywords.

        Returns:
            The module's structure, of `[..., h, w, G, F]`. With one view, G is 1.
        """
        group = groups.get(self.group)
        first = shapes.first_axis(images, group.dims, lifted=False)
        flat = jnp.reshape(images, (-1, *images.shape[first:]))

        def run(orbit: Orbit, x: Array) -> Any:
            maps = orbit.module(x, *args, **model_kwargs)
            for y in jax.tree.leaves(maps):
                if y.ndim != x.ndim or y.shape[0] != x.shape[0]:
                    raise ValueError(
                        f"Expected the module to give maps [N={x.shape[0]}, h, w, C], got shape "
                        f"{y.shape}."
                    )
            return maps

        if self.views == "all":
            maps = _on_all_views(lambda x: run(self, x), flat, group)
        else:
            if self.views == "canonical":
                maps = run(self, canonical_view(flat, group))
            else:
                maps = self._on_random_views(run, flat, group)
            maps = jax.tree.map(lambda y: y[..., None, :], maps)
        return jax.tree.map(lambda y: y.reshape(*images.shape[:first], *y.shape[1:]), maps)

    @nn.nowrap
    def _on_random_views(
        self, run: Callable[[Orbit, Array], Any], images: Array, group: Group
    ) -> Any:
        each, whole = jax.random.split(self.make_rng("dropout"))
        if self.is_initializing():
            return run(self, images)
        views = random_view(each, images, group, self.axis_name)
        sizes = view_sizes(images.shape[1:-1], group)
        if not (turn := next((g for g in sizes if sizes[g] != sizes[0]), 0)):
            return run(self, views)

        def run_turned(orbit: Orbit, x: Array) -> Any:
            maps = run(orbit, groups.act_on_image(x, turn, group))
            return jax.tree.map(lambda y: groups.act_on_image(y, group.inverses[turn], group), maps)

        return nn.cond(jax.random.bernoulli(whole), run_turned, run, self, views)
