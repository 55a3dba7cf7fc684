"""The three families of radial functions, each as Jacobi polynomials."""

import numbers
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special


class Family(NamedTuple):
    """`R[p, q](r) = r ** (lead * q) * P[n; 0, beta](2 * r ** power - 1)`, of degree p in `r`.

    `beta` makes the functions orthogonal under the weight `r dr`.
    """

    lead: int
    power: int
    usual_order: int


FAMILIES = {
    "zernike": Family(lead=1, power=2, usual_order=9),
    "pseudo_zernike": Family(lead=1, power=1, usual_order=5),
    "fourier_mellin": Family(lead=0, power=1, usual_order=5),
}


def indices(family: str, order: int) -> list[tuple[int, int]]:
    """The pairs `(p, q)` with `0 <= q <= p <= order`, by p and then q. Zernike has `p - q` even."""
    if family not in FAMILIES:
        raise ValueError(f"Expected a family among {', '.join(FAMILIES)}, got {family!r}.")
    if not isinstance(order, numbers.Integral) or order < 0:
        raise ValueError(f"Expected an order that is an integer of 0 or more, got {order!r}.")
    step = FAMILIES[family].power
    return [(p, q) for p in range(order + 1) for q in range(p % step, p + 1, step)]


def radial(family: str, p: int, q: int, r: ArrayLike) -> np.ndarray:
    """`R[p, q](r)` in float64, by a recurrence that stays accurate past order 100."""
    indices(family, 0)
    kind, r = FAMILIES[family], np.asarray(r, np.float64)
    if not 0 <= q <= p or (p - q) % kind.power:
        raise ValueError(f"Expected a pair from indices({family!r}, order), got ({p}, {q}).")
    degree, beta = (p - kind.lead * q) // kind.power, 2 * (kind.lead * q + 1) / kind.power - 1
    polynomial = special.eval_jacobi(degree, 0, beta, 2 * r**kind.power - 1)
    return r ** (kind.lead * q) * polynomial
