# HypersFace's schedule for κ. The paper does not give its length.
optim_wrapper = dict(
    type="mmhyperface.GpuAmpOptimWrapper", optimizer=dict(type="Adam", lr=3e-5, weight_decay=5e-4)
)
param_scheduler = dict(type="StepLR", step_size=2, gamma=0.5, by_epoch=True)
train_cfg = dict(by_epoch=True, max_epochs=8)
auto_scale_lr = dict(base_batch_size=1024)
