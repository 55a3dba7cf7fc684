from tests.support import finish, start

PRIMITIVES = """
import sys, jax
before = dict(jax.config.values)
import gequiv_jax as gx
gx.groups, gx.ops, gx.orim, gx.regularizers, gx.nn, gx.models, gx.assert_equivariant
assert {name: jax.config.values[name] for name in before} == before
heavy = "gequiv_jax.training", "tensorflow_datasets", "orbax", "matplotlib", "flax.nnx"
heavy += "gequiv_jax.backends.cpu", "gequiv_jax.data", "huggingface_hub"
print([name for name in heavy if name in sys.modules])
"""


def test_primitives_load_no_trainer_and_change_no_setting():
    assert finish(start("-c", PRIMITIVES)).strip() == "[]"
