import jax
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


def test_the_report_exposes_a_model_that_ignores_rare_classes():
    task, labels = tasks.get("classify", "abcd"), np.repeat(range(4), [60, 23, 10, 7])
    logits = np.log(np.where(np.eye(4)[np.where(labels == 1, 1, 0)], 0.7, 0.1))
    found = task.report(logits, labels)
    expected = {"error": 0.17, "balanced_error": 0.5, "baseline_error": 0.4}
    expected |= {"calibration_error": 0.13, "auc": (1 - 8.5 / 40 + 1 + 0.5 + 0.5) / 4}
    assert {k: found[f"test_{k}"] for k in expected} == pytest.approx(expected)
    assert found["test_top5_error"] is None and "Top-5" not in "".join(found["remarks"])
    assert found["remarks"][-1] == "Warning: it never predicts c, d."
    assert found["interval"] == pytest.approx([0.1089, 0.2555], abs=1e-4)  # Wilson's, by hand
    assert np.ptp(task.report(logits, labels, np.arange(100) // 10)["interval"]) > 0.3
    first, *_, last = task.details(logits, labels)[0]["by_class"]
    assert (first["recall"], first["precision"], last["precision"]) == (1, 60 / 77, None)


def test_balance_takes_a_rare_class_halfway_to_half_the_commonest():
    labels, settings = np.repeat(range(3), [80, 50, 4]), {"balance": True, "label_smoothing": 0.0}
    task = tasks.get("classify", "abc", tasks.get("classify", "abc").fit(labels, settings))

    def slope(odds):
        return jax.grad(lambda z: task.loss(settings)(z + np.zeros((134, 3)), labels)[0])(odds)

    assert np.abs(slope(np.log([80.0, 50, np.sqrt(4 * 40)]))).max() < 1e-6
    assert task.fit(np.repeat(range(3), [80, 50, 40]), settings) == {}
