"""Which split a name stands for, and drawing the splits that were not given."""

import re

import numpy as np
from scipy import sparse

TEST_FRACTION = 0.15
VALIDATION_FRACTION = 0.1
_ROLES = {
    "train": "train", "training": "train", "test": "test", "testing": "test",
    "val": "validation", "valid": "validation", "validation": "validation",
}  # fmt: skip


def role(name: str) -> str | None:
    """The split that a name like `Train`, `test_set` or `seg_val` stands for, if just one."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
    stems = (re.sub("(set|data|images)$", "", word.lower()) for word in words)
    roles = {_ROLES[stem] for stem in stems if stem in _ROLES}
    return roles.pop() if len(roles) == 1 else None


def _originals(keys: np.ndarray) -> np.ndarray:
    """For each image, the place of its first copy."""
    _, first, copy_of = np.unique(keys, return_index=True, return_inverse=True)
    return first[copy_of]


def stratified(labels: np.ndarray, keys: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Marks a seeded `fraction` of each class, and never all of one. Equal `keys` go together."""
    random, held = np.random.default_rng(seed), np.zeros(len(labels), bool)
    originals = _originals(keys)
    distinct = originals == np.arange(len(labels))
    for label in np.unique(labels[distinct]):
        members = random.permutation(np.flatnonzero(distinct & (labels == label)))
        count = max(round(fraction * len(members)), fraction > 0)
        held[members[: min(count, len(members) - 1)]] = True
    return held[originals]


def last(keys: np.ndarray, fraction: float) -> np.ndarray:
    """Marks the last `fraction`, but for copies of earlier images."""
    return _originals(keys) >= len(keys) - round(fraction * len(keys))


def grouped(
    strata: np.ndarray, keys: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Strata and keys that keep each group together too. A group counts as its rarest stratum."""
    rows = np.tile(np.arange(len(keys)), 2)
    links = np.ones(len(rows)), (rows, np.concatenate([_originals(keys), _originals(groups)]))
    units = sparse.csgraph.connected_components(sparse.coo_array(links, (len(keys),) * 2))[1]
    _, numbers, counts = np.unique(strata, return_inverse=True, return_counts=True)
    rarity = np.argsort(np.argsort(counts, kind="stable"))[numbers]
    rarest = np.full(len(keys), len(counts))
    np.minimum.at(rarest, units, rarity)
    return rarest[units], units


def folds(strata: np.ndarray, keys: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Each example's fold, from 1. Each stratum is dealt out evenly; equal `keys` go together."""
    originals = _originals(keys)
    distinct = np.random.default_rng(seed).permutation(np.unique(originals))
    if len(distinct) < count:
        raise ValueError(f"Expected at least {count} images or groups, got {len(distinct)}.")
    found = np.zeros(len(keys), int)
    found[distinct[np.argsort(strata[distinct], kind="stable")]] = np.arange(len(distinct)) % count
    return found[originals] + 1
