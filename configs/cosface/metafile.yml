Collections:
- Name: CosFace
  README: configs/cosface/README.md
  Paper:
    Title: 'CosFace: Large Margin Cosine Loss for Deep Face Recognition'
Models:
- Name: cosface_plainnet_lfw
  In Collection: CosFace
  Config: configs/cosface/cosface_plainnet_lfw.py
  Metadata:
    Training Data: LFW split
    Trained: true
  Results: []
- Name: cosface_plainnet_quickstart
  In Collection: CosFace
  Config: configs/cosface/cosface_plainnet_quickstart.py
  Metadata:
    Training Data: AT&T faces
    Trained: true
  Results: []
- Name: cosface_r100_8xb128-20e_glint360k
  In Collection: CosFace
  Config: configs/cosface/cosface_r100_8xb128-20e_glint360k.py
  Metadata:
    Training Data: Glint360K
    Trained: false
  Results: []
- Name: cosface_r100_8xb128-20e_ms1mv2
  In Collection: CosFace
  Config: configs/cosface/cosface_r100_8xb128-20e_ms1mv2.py
  Metadata:
    Training Data: MS1MV2
    Trained: false
  Results: []
- Name: cosface_r24_8xb128-20e_ms1mv2
  In Collection: CosFace
  Config: configs/cosface/cosface_r24_8xb128-20e_ms1mv2.py
  Metadata:
    Training Data: MS1MV2
    Trained: false
  Results: []
