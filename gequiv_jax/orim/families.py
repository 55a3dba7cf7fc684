"""The three families of radial functions, each as Jacobi polynomials."""

import numbers
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

FamilyName = Literal["zernike", "pseudo_zernike", "fourier_mellin"]
# The number of moments, and with it the size of a basis, grows with the square of the order.
MAX_ORDER = 200


class Family(NamedTuple):
    """`R[p, q](r) = r ** (lead * q) * P[n; 0, beta](2 * r ** power - 1)`, of degree p in `r`.

    `beta` makes the functions orthogonal under the weight `r dr`.
    """

    lead: int
    power: int
    usual_order: int


FAMILIES: dict[FamilyName, Family] = {
    "zernike": Family(lead=1, power=2, usual_order=9),
    "pseudo_zernike": Family(lead=1, power=1, usual_order=5),
    "fourier_mellin": Family(lead=0, power=1, usual_order=5),
}


def indices(family: FamilyName, order: int) -> list[tuple[int, int]]:
    """The radial order `p` and angular frequency `q` of each moment, in the order they are stored.

    Args:
        family: "zernike", "pseudo_zernike" or "fourier_mellin".
        order: The highest `p`, from 0 to 200.

    Returns:
        The K pairs `(p, q)` with `0 <= q <= p <= order`, by `p` and then `q`. Zernike moments have
        only those with `p - q` even. A negative `q` would give the conjugate, and is left out.

    Example:
        >>> import gequiv_jax as gx
        >>> gx.orim.indices("zernike", 2)
        [(0, 0), (1, 1), (2, 0), (2, 2)]
    """
    if family not in FAMILIES:
        raise ValueError(f"Expected a family among {', '.join(FAMILIES)}, got {family!r}.")
    if not isinstance(order, numbers.Integral) or order < 0:
        raise ValueError(f"Expected an order that is an integer of 0 or more, got {order!r}.")
    if order > MAX_ORDER:
        raise ValueError(f"Expected an order of at most {MAX_ORDER}, got {order}.")
    step = FAMILIES[family].power
    return [(p, q) for p in range(order + 1) for q in range(p % step, p + 1, step)]


def radial(family: FamilyName, p: int, q: int, r: ArrayLike, dims: int = 2) -> np.ndarray:
    """The radial function `R[p, q](r)`, by a recurrence that stays accurate past order 100.

    `R[p, q](1) = 1`, and the integral of `R[p, q] * R[s, q] * r` from 0 to 1 is `1 / (2 p + 2)` if
    `p == s` and otherwise 0.

    Args:
        family: "zernike", "pseudo_zernike" or "fourier_mellin".
        p: The degree in `r`.
        q: The angular frequency; `(p, q)` is one of `indices`.
        r: Radii from 0 to 1, of any shape.
        dims: 3 gives the functions of the ball, for which that integral has the weight `r ** 2`
            and the value `1 / (2 p + 3)`.

    Returns:
        A float64 NumPy array of the shape of `r`.

    Example:
        >>> import gequiv_jax as gx
        >>> gx.orim.radial("zernike", 2, 0, [0, 0.5, 1]).round(6).tolist()  # 2 r ** 2 - 1
        [-1.0, -0.5, 1.0]
    """
    indices(family, 0)
    kind, r = FAMILIES[family], np.asarray(r, np.float64)
    if not 0 <= q <= p or (p - q) % kind.power:
        raise ValueError(f"Expected a pair from indices({family!r}, order), got ({p}, {q}).")
    degree, beta = (p - kind.lead * q) // kind.power, (2 * kind.lead * q + dims) / kind.power - 1
    polynomial = special.eval_jacobi(degree, 0, beta, 2 * r**kind.power - 1)
    return r ** (kind.lead * q) * polynomial
