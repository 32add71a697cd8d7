_base_ = "mmhyperface::bea_kd/bea-kd_plainnet_lfw.py"
custom_imports = dict(imports=["my_method"])

model = dict(
    student=dict(
        kappa_head=dict(_delete_=True, type="LinearKappaHead"), scorer=dict(type="TimidCosine")
    ),
    teacher=dict(fusion=dict(type="SquaredKappaFusion")),
    loss=dict(type="CosineAndLogKappaLoss"),
)
