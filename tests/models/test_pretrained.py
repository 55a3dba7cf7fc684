"""The pretrained backbones against NumPy on random weights, and against torch on the real ones."""

import socket
import types
from pathlib import Path

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import save_file
from scipy import special

from gequiv_jax.models import pretrained
from tests.support import assert_close, normal

ADVICE = r"--pretrained=none.*--pretrained=FILE\.safetensors"


class Tensors(dict):
    """Random weights under torch's names, drawn as a reference computation asks for them."""

    def __call__(self, name, *shape):
        values = normal(*shape, seed=len(self))
        if len(shape) > 1:
            values /= np.sqrt(np.prod(shape[1:]), dtype=np.float32)
        elif name.endswith(("running_var", "weight")):
            values = 0.5 + np.abs(values)
        return self.setdefault(name, values)

    def save(self, folder):
        save_file(dict(self), folder / "weights.safetensors")
        return folder / "weights.safetensors"


def windows(x, size, stride, fill):
    padded = np.pad(x, [(0, 0), *[(size // 2,) * 2] * 2, (0, 0)], constant_values=fill)
    return sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]


def numpy_resnet(tensor, x, bottleneck):
    """Two stages, from a stem of four channels."""

    def layer(x, conv, norm, features, size, stride=1):
        kernel = tensor(f"{conv}.weight", features, x.shape[-1], size, size)
        y = np.einsum("nhwcij,fcij->nhwf", windows(x, size, stride, 0), kernel)
        names = "weight", "bias", "running_mean", "running_var"
        scale, bias, mean, variance = (tensor(f"{norm}.{name}", features) for name in names)
        return (y - mean) / np.sqrt(variance + 1e-5) * scale + bias

    maps = [layer(x.astype(float), "conv1", "bn1", 4, 7, 2).clip(0)]
    x = windows(maps[0], 3, 2, -np.inf).max((-2, -1))
    for stage, depth in enumerate((3, 4) if bottleneck else (2, 2), 1):
        for block in range(depth):
            at, width, stride = f"layer{stage}.{block}.", 4 * stage, 1 if block else stage
            y = layer(x, at + "conv1", at + "bn1", width, *((1,) if bottleneck else (3, stride)))
            y = layer(y.clip(0), at + "conv2", at + "bn2", width, 3, stride if bottleneck else 1)
            if bottleneck:
                y = layer(y.clip(0), at + "conv3", at + "bn3", 4 * width, 1)
            if y.shape != x.shape:
                x = layer(x, at + "downsample.0", at + "downsample.1", y.shape[-1], 1, stride)
            x = (x + y).clip(0)
        maps.append(x)
    return maps


def numpy_dinov2(tensor, x):
    """One stage of 8 features and 2 heads, on one image of 1x37 patches.

    At that size, resampling the positions picks their middle row.
    """

    def dense(x, name, size):
        return x @ tensor(f"{name}.weight", size, x.shape[-1]).T + tensor(f"{name}.bias", size)

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return x * tensor(f"{name}.weight", 8) + tensor(f"{name}.bias", 8)

    at = "embeddings.patch_embeddings.projection"
    patches, kernel = x.reshape(14, 37, 14, 3).astype(float), tensor(f"{at}.weight", 8, 3, 14, 14)
    embedded = np.einsum("ipjc,fcij->pf", patches, kernel) + tensor(f"{at}.bias", 8)
    positions = tensor("embeddings.position_embeddings", 1, 1370, 8)[0]
    x = np.vstack([tensor("embeddings.cls_token", 1, 1, 8)[0], embedded])
    x += positions[[0, *range(1 + 18 * 37, 1 + 19 * 37)]]
    for at in (f"encoder.layer.{block}." for block in range(3)):
        y, names = norm(x, at + "norm1"), ("query", "key", "value")
        heads = (np.hsplit(dense(y, f"{at}attention.attention.{n}", 8), 2) for n in names)
        y = np.hstack([special.softmax(q @ k.T / 2, 1) @ v for q, k, v in zip(*heads, strict=True)])
        x = x + dense(y, at + "attention.output.dense", 8) * tensor(at + "layer_scale1.lambda1", 8)
        y = dense(norm(x, at + "norm2"), at + "mlp.fc1", 32)
        x = x + dense(y * special.ndtr(y), at + "mlp.fc2", 8) * tensor(
            at + "layer_scale2.lambda1", 8
        )
    return [y.reshape(1, 1, 37, 8) for y in (embedded, norm(x[1:], "layernorm"))]


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_resnets_match_numpy(name, tmp_path):
    x, tensors = normal(2, 18, 13, 3), Tensors()
    expected = numpy_resnet(tensors, x, bottleneck=name == "resnet50")
    backbone = pretrained.BACKBONES[name](stages=2, features=4)
    variables = pretrained.load(tensors.save(tmp_path), backbone)
    assert_close(jax.jit(backbone.apply)(variables, x), expected)


def test_dinov2_matches_numpy(tmp_path):
    x, tensors = normal(1, 14, 14 * 37, 3), Tensors()
    expected = numpy_dinov2(tensors, x)
    backbone = pretrained.DINOv2(stages=1, features=8, heads=2)
    variables = pretrained.load(tensors.save(tmp_path), backbone)
    assert_close(jax.jit(backbone.apply)(variables, x), expected)


@pytest.mark.parametrize(("name", "size"), [("resnet18", (5, 2)), ("dinov2", (1, 1))])
def test_any_size_bands_and_type(name, size):
    backbone = pretrained.BACKBONES[name](stages=1, dtype=jnp.bfloat16)
    maps, _ = jax.eval_shape(backbone.init_with_output, jax.random.key(0), normal(2, 19, 5, 6))
    assert maps[-1].shape[1:3] == size
    assert [y.dtype for y in maps] == [jnp.bfloat16] * 2


@pytest.fixture
def small_file(tmp_path):
    tensors = Tensors()
    numpy_resnet(tensors, normal(1, 8, 8, 3), bottleneck=False)
    return tensors.save(tmp_path)


@pytest.mark.parametrize(
    ("bands", "shares"),
    [
        (1, [[1], [1], [1]]),
        (2, [[1, 0], [0, 1], [0.5, 0.5]]),
        (4, [[0.5, 0, 0, 0.5], [0, 1, 0, 0], [0, 0, 1, 0]]),
    ],
)
def test_bands_share_the_colour_filters(small_file, bands, shares):
    backbone = pretrained.ResNet18(stages=1, features=4)
    colour, adapted = (
        np.asarray(pretrained.load(small_file, backbone, n)["params"]["conv1"]["kernel"])
        for n in (3, bands)
    )
    assert_close(adapted, np.transpose(shares) @ colour)
    assert_close(adapted.sum(2), colour.sum(2))


def test_half_precision_files_and_those_made_for_more_bands_load(tmp_path):
    tensors = Tensors()
    numpy_resnet(tensors, normal(1, 8, 8, 5), bottleneck=False)
    tensors.update({name: value.astype(jnp.bfloat16) for name, value in tensors.items()})
    variables = pretrained.load(tensors.save(tmp_path), pretrained.ResNet18(1, features=4), 5)
    kernel = variables["params"]["conv1"]["kernel"]
    assert kernel.dtype == np.float32
    assert_close(kernel, tensors["conv1.weight"].transpose(2, 3, 1, 0))


def test_files_that_do_not_fit_are_refused(small_file):
    with pytest.raises(ValueError, match=r"has no layer3\.0"):
        pretrained.load(small_file, pretrained.ResNet18(stages=3, features=4))
    with pytest.raises(ValueError, match=r"to fit ResNet18's \(64,\), got \(4,\)"):
        pretrained.load(small_file, pretrained.ResNet18(stages=1))
    with pytest.raises(ValueError, match=r"timm/resnet18\.a1_in1k.*holds another"):
        pretrained.identify(small_file)
    small_file.write_bytes(small_file.read_bytes()[:-9])
    with pytest.raises(ValueError, match="Cannot read"):
        pretrained.identify(small_file)
    with pytest.raises(ValueError, match="1 to 4 stages"):
        pretrained.DINOv2(stages=5)


def test_a_file_or_its_folder_is_found(small_file):
    assert pretrained.fetch(small_file) == pretrained.fetch(str(small_file.parent)) == small_file
    small_file.with_stem("second").touch()
    with pytest.raises(ValueError, match="found 2"):
        pretrained.fetch(small_file.parent)


@pytest.mark.parametrize("source", ["a/net.pth", "net.bin", "a/net.safetensors", "./a", "a b", ""])
def test_pickles_and_missing_files_are_refused_without_the_network(source):
    with pytest.raises(ValueError, match=ADVICE):
        pretrained.fetch(source)


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    """An empty cache, and the place in it of the weights of the model "some/net"."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    return tmp_path / "models--some--net/snapshots/0/model.safetensors"


def test_a_download_is_announced_once(hub_cache, monkeypatch, capsys):
    def download(*_):
        hub_cache.parent.mkdir(parents=True)
        hub_cache.touch()
        (hub_cache.parents[2] / "refs").mkdir()
        (hub_cache.parents[2] / "refs/main").write_text("0")
        return str(hub_cache)

    found = types.SimpleNamespace(size=46_807_446)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda *_, **__: found)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert pretrained.fetch("some/net") == pretrained.fetch("some/net") == hub_cache
    (line,) = capsys.readouterr().err.splitlines()
    assert "some/net (47 MB)" in line


def test_no_network_gives_one_line_without_waiting(hub_cache, monkeypatch, capsys):
    def unreachable(*_, **__):
        raise socket.gaierror("Temporary failure in name resolution")

    monkeypatch.setattr(socket, "getaddrinfo", unreachable)
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("The request was retried."))
    with pytest.raises(OSError, match=rf"\ACannot download some/net.*{ADVICE}.*\Z"):
        pretrained.fetch("some/net")
    assert not capsys.readouterr().err


def test_an_unknown_id_gives_one_line(hub_cache, monkeypatch):
    class Missing(Exception):
        response = types.SimpleNamespace(status_code=404)

    def missing(*_, **__):
        raise Missing("Several\nlines")

    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", missing)
    with pytest.raises(OSError, match=rf"\A.*under that name \(HTTP 404\).*{ADVICE}.*\Z"):
        pretrained.fetch("some/net")


@pytest.mark.weights
class TestPublishedWeights:
    @pytest.mark.parametrize("name", pretrained.HUB_IDS)
    def test_outputs_match_the_originals(self, name):
        """The file has 128 evenly spaced values of each map, from timm and transformers."""
        path = pretrained.fetch(pretrained.HUB_IDS[name])
        assert pretrained.identify(path) == name
        x = np.sin(0.37 * np.arange(42 * 70 * 3.0) ** 2).reshape(1, 42, 70, 3).astype(np.float32)
        backbone = pretrained.BACKBONES[name]()
        maps = map(np.ravel, jax.jit(backbone.apply)(pretrained.load(path, backbone), x))
        found = [y[np.linspace(0, y.size - 1, 128).astype(int)] for y in maps]
        expected = np.load(Path(__file__).with_name("pretrained_outputs.npz"))[name]
        assert_close(found, list(expected), 1e-4)
