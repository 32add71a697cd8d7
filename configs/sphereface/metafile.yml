Collections:
- Name: SphereFace
  README: configs/sphereface/README.md
  Paper:
    Title: 'SphereFace: Deep Hypersphere Embedding for Face Recognition'
Models:
- Name: sphereface_r100_8xb128-20e_ms1mv2
  In Collection: SphereFace
  Config: configs/sphereface/sphereface_r100_8xb128-20e_ms1mv2.py
  Metadata:
    Training Data: MS1MV2
    Trained: false
  Results: []
- Name: sphereface_r24_8xb128-20e_ms1mv2
  In Collection: SphereFace
  Config: configs/sphereface/sphereface_r24_8xb128-20e_ms1mv2.py
  Metadata:
    Training Data: MS1MV2
    Trained: false
  Results: []
