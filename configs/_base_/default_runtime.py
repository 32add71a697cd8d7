default_scope = "mmhyperface"
runner_type = "mmhyperface.FaceRunner"

default_hooks = dict(
    logger=dict(type="LoggerHook", interval=50),
    # MMEngine deletes the oldest checkpoint before it writes the newest, so keep at least two.
    checkpoint=dict(type="CheckpointHook", interval=1, max_keep_ckpts=2),
    recognizer=dict(type="RecognizerHook"),
)

env_cfg = dict(
    cudnn_benchmark=True,
    mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0),
    # Without a GPU, FaceRunner uses gloo whatever this says.
    dist_cfg=dict(backend="nccl"),
)

visualizer = dict(type="Visualizer", vis_backends=[dict(type="LocalVisBackend")])
log_level = "INFO"
randomness = dict(seed=0)
load_from = None
resume = False
