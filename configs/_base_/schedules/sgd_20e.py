# arcface_torch's schedule, for 8 GPUs with 128 images each, in float16 where there is a GPU.
optim_wrapper = dict(
    type="mmhyperface.GpuAmpOptimWrapper",
    optimizer=dict(type="SGD", lr=0.1, momentum=0.9, weight_decay=5e-4),
    clip_grad=dict(max_norm=5.0),
)
clip_classifier = False  # As there, only the network's gradient is clipped.
# Falls to zero over however long the run is.
param_scheduler = dict(type="PolyLR", power=1.0, eta_min=0.0, by_epoch=False)
train_cfg = dict(by_epoch=True, max_epochs=20)
auto_scale_lr = dict(base_batch_size=1024)
