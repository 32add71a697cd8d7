optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="AdamW", lr=4e-3, weight_decay=0.05))
# The cycle peaks at the optimiser's rate, and stretches to however long the run is.
param_scheduler = dict(type="mmhyperface.OneCycleLR", pct_start=0.15, by_epoch=False)
train_cfg = dict(by_epoch=True, max_epochs=30, val_interval=10)
auto_scale_lr = dict(base_batch_size=128)
