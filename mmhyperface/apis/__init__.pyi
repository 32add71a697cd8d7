from mmhyperface.apis.aligning import align as align
from mmhyperface.apis.auditing import audit as audit
from mmhyperface.apis.calibrating import calibrate as calibrate
from mmhyperface.apis.comparing import compare as compare
from mmhyperface.apis.converting import convert as convert
from mmhyperface.apis.cropping import crop as crop
from mmhyperface.apis.disagreement import uncertainty as uncertainty
from mmhyperface.apis.distilling import distil as distil
from mmhyperface.apis.embedding import embed as embed, embed_to_file as embed_to_file
from mmhyperface.apis.ensembling import ensemble as ensemble
from mmhyperface.apis.exporting import export_onnx as export_onnx, publish as publish
from mmhyperface.apis.kappa_fitting import fit_kappa as fit_kappa
from mmhyperface.apis.models import get_model as get_model, load_scorer as load_scorer
from mmhyperface.apis.pairing import draw_pairs as draw_pairs
from mmhyperface.apis.reporting import report as report
from mmhyperface.apis.running import (
    cache_teachers as cache_teachers,
    evaluate as evaluate,
    train as train,
)
from mmhyperface.apis.scoring import score as score
from mmhyperface.apis.starting import quickstart as quickstart
from mmhyperface.datasets.sources.inspection import inspect_faces as inspect_faces
from mmhyperface.datasets.sources.opening import open_faces as open_faces
from mmhyperface.datasets.sources.packing import pack as pack
from mmhyperface.engine.configs import load_config as load_config
from mmhyperface.engine.pipeline import run_pipeline as run_pipeline
from mmhyperface.inference.gallery import Gallery as Gallery
from mmhyperface.inference.indexing import (
    build_index as build_index,
    read_index as read_index,
    write_index as write_index,
)
from mmhyperface.inference.inferencer import FaceInferencer as FaceInferencer
from mmhyperface.io.shipped import list_configs as list_configs, list_models as list_models
from mmhyperface.models.teacher import load_model as load_model
