from .apis.aligning import align as align
from .apis.auditing import audit as audit
from .apis.calibrating import calibrate as calibrate
from .apis.comparing import compare as compare
from .apis.converting import convert as convert
from .apis.cropping import crop as crop
from .apis.disagreement import uncertainty as uncertainty
from .apis.distilling import distil as distil
from .apis.embedding import embed as embed, embed_to_file as embed_to_file
from .apis.ensembling import ensemble as ensemble
from .apis.exporting import export_onnx as export_onnx, publish as publish
from .apis.grouping import group as group
from .apis.kappa_fitting import fit_kappa as fit_kappa
from .apis.models import get_model as get_model, load_scorer as load_scorer
from .apis.pairing import draw_pairs as draw_pairs
from .apis.reporting import report as report
from .apis.running import cache_teachers as cache_teachers, evaluate as evaluate, train as train
from .apis.scoring import score as score
from .apis.starting import quickstart as quickstart
from .datasets.sources.inspection import inspect_faces as inspect_faces
from .datasets.sources.opening import open_faces as open_faces
from .datasets.sources.packing import pack as pack
from .engine.configs import load_config as load_config
from .engine.pipeline import run_pipeline as run_pipeline
from .inference.gallery import Gallery as Gallery
from .inference.indexing import (
    build_index as build_index,
    read_index as read_index,
    write_index as write_index,
)
from .inference.inferencer import FaceInferencer as FaceInferencer
from .io.shipped import list_configs as list_configs, list_models as list_models
from .models.teacher import load_model as load_model

__version__: str
