Collections:
- Name: MagFace
  README: configs/magface/README.md
  Paper:
    Title: 'MagFace: A Universal Representation for Face Recognition and Quality Assessment'
Models:
- Name: magface_r100_8xb64-25e_ms1mv2
  In Collection: MagFace
  Config: configs/magface/magface_r100_8xb64-25e_ms1mv2.py
  Metadata:
    Training Data: MS1MV2
    Trained: false
  Results: []
