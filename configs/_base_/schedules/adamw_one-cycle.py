optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="AdamW", lr=4e-3, weight_decay=0.05))
# The cycle stretches to however long the run is.
param_scheduler = dict(type="OneCycleLR", eta_max=4e-3, pct_start=0.15, by_epoch=False)
train_cfg = dict(by_epoch=True, max_epochs=30, val_interval=10)
