Collections:
- Name: ArcFace
  README: configs/arcface/README.md
  Paper:
    Title: 'ArcFace: Additive Angular Margin Loss for Deep Face Recognition'
Models:
- Name: arcface_r100_8xb128-20e_ms1mv2
  In Collection: ArcFace
  Config: configs/arcface/arcface_r100_8xb128-20e_ms1mv2.py
  Metadata:
    Training Data: MS1MV2
    Trained: false
  Results: []
- Name: arcface_r24_8xb128-20e_ms1mv2
  In Collection: ArcFace
  Config: configs/arcface/arcface_r24_8xb128-20e_ms1mv2.py
  Metadata:
    Training Data: MS1MV2
    Trained: false
  Results: []
- Name: arcface_r50_8xb128-20e_ms1mv3
  In Collection: ArcFace
  Config: configs/arcface/arcface_r50_8xb128-20e_ms1mv3.py
  Metadata:
    Training Data: MS1MV3
    Trained: false
  Results: []
