import numpy as np
import pytest
from scipy import special

from gequiv_jax import tasks
from tests.support import assert_close, normal

LOGITS, LABELS = normal(6, 2, 7), np.arange(12).reshape(6, 2) % 7


def test_the_loss_equals_its_formula():
    logs = special.log_softmax(LOGITS, -1)
    picked = np.take_along_axis(logs, LABELS[..., None], -1)
    loss, metrics = tasks.cross_entropy(LOGITS, LABELS, 0.2)
    assert_close(loss, -0.8 * picked.mean() - 0.2 * logs.mean())
    assert_close(metrics["error"], (picked[..., 0] < logs.max(-1)).mean())


@pytest.mark.parametrize("label", [7, 255, -1, 0.5])
def test_a_label_that_is_no_class_is_not_hidden(label):
    assert np.isnan(tasks.cross_entropy(LOGITS, np.where(LABELS == 3, label, LABELS))[0])


def test_labels_do_not_broadcast():
    with pytest.raises(ValueError, match=r"labels of shape \(6,\).*got \(6, 1\)"):
        tasks.cross_entropy(LOGITS[:, 0], LABELS[:, :1])


def test_scores_count_ranks():
    found = tasks.get("classify").scores(-np.tile(np.arange(7.0), (4, 1)), np.array([0, 1, 4, 5]))
    assert (found["error"], found["top5_error"]) == (0.75, 0.25)
