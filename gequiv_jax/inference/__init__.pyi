from .auditing import audit_run as audit_run
from .batches import chunked as chunked
from .evaluation import evaluate_run as evaluate_run
from .exporting import export_run as export_run
from .labelling import predict_files as predict_files
from .predictor import Predictor as Predictor
from .predictor import load as load
