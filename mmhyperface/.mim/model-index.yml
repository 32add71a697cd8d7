Import:
  - configs/adaface/metafile.yml
  - configs/am_softmax/metafile.yml
  - configs/arcface/metafile.yml
  - configs/baselines/metafile.yml
  - configs/bea_kd/metafile.yml
  - configs/cosface/metafile.yml
  - configs/hypersface/metafile.yml
  - configs/magface/metafile.yml
  - configs/sphereface/metafile.yml
