Collections:
- Name: AdaFace
  README: configs/adaface/README.md
  Paper:
    Title: 'AdaFace: Quality Adaptive Margin for Face Recognition'
Models:
- Name: adaface_r100_8xb64-26e_ms1mv2
  In Collection: AdaFace
  Config: configs/adaface/adaface_r100_8xb64-26e_ms1mv2.py
  Metadata:
    Training Data: MS1MV2
    Trained: false
  Results: []
