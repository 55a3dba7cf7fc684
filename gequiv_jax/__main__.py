"""`python -m gequiv_jax` is the `gequiv` command."""

import sys

from gequiv_jax.cli.main import program

sys.exit(program())
