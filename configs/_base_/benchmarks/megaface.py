# Aligned FaceScrub and MegaFace crops in test_root, with insightface's noise lists. Add the
# devkit's probe_list and distractor_list unless the folders hold exactly the images to use.
test_root = "data/megaface"

test_dataloader = dict(
    batch_size=128,
    num_workers=4,
    dataset=dict(
        type="mmhyperface.FaceSets",
        data_root=test_root,
        sets=dict(facescrub="facescrub_images", megaface="megaface_images"),
    ),
    sampler=dict(type="DefaultSampler", shuffle=False),
)
test_evaluator = dict(
    type="MegaFaceMetric",
    probe_noise=f"{test_root}/facescrub_noises.txt",
    distractor_noise=f"{test_root}/megaface_noises.txt",
)
test_cfg = dict()
