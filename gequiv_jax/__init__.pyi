from . import backends as backends
from . import data as data
from . import diagnostics as diagnostics
from . import groups as groups
from . import inference as inference
from . import models as models
from . import nn as nn
from . import ops as ops
from . import orim as orim
from . import regularizers as regularizers
from . import tasks as tasks
from . import training as training
from .backends import backend as backend
from .diagnostics import assert_equivariant as assert_equivariant
from .diagnostics import audit as audit
from .groups import Group as Group
from .inference.predictor import load as load

__version__: str
