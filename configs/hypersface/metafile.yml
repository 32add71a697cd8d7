Collections:
- Name: HypersFace (SCF)
  README: configs/hypersface/README.md
  Paper:
    Title: Spherical Confidence Learning for Face Recognition
Models:
- Name: hypersface-am-softmax_r100_8xb128-8e_ms1mv2
  In Collection: HypersFace (SCF)
  Config: configs/hypersface/hypersface-am-softmax_r100_8xb128-8e_ms1mv2.py
  Metadata:
    Training Data: MS1MV2
    Trained: false
  Results: []
- Name: hypersface-am-softmax_r24_8xb128-8e_ms1mv2
  In Collection: HypersFace (SCF)
  Config: configs/hypersface/hypersface-am-softmax_r24_8xb128-8e_ms1mv2.py
  Metadata:
    Training Data: MS1MV2
    Trained: false
  Results: []
- Name: hypersface-arcface_r100_8xb128-8e_ms1mv2
  In Collection: HypersFace (SCF)
  Config: configs/hypersface/hypersface-arcface_r100_8xb128-8e_ms1mv2.py
  Metadata:
    Training Data: MS1MV2
    Trained: false
  Results: []
- Name: hypersface-arcface_r24_8xb128-8e_ms1mv2
  In Collection: HypersFace (SCF)
  Config: configs/hypersface/hypersface-arcface_r24_8xb128-8e_ms1mv2.py
  Metadata:
    Training Data: MS1MV2
    Trained: false
  Results: []
- Name: hypersface-cosface_r100_8xb128-8e_ms1mv2
  In Collection: HypersFace (SCF)
  Config: configs/hypersface/hypersface-cosface_r100_8xb128-8e_ms1mv2.py
  Metadata:
    Training Data: MS1MV2
    Trained: false
  Results: []
- Name: hypersface-cosface_r24_8xb128-8e_ms1mv2
  In Collection: HypersFace (SCF)
  Config: configs/hypersface/hypersface-cosface_r24_8xb128-8e_ms1mv2.py
  Metadata:
    Training Data: MS1MV2
    Trained: false
  Results: []
- Name: hypersface-joint-arcface_r100_8xb128-8e_ms1mv2
  In Collection: HypersFace (SCF)
  Config: configs/hypersface/hypersface-joint-arcface_r100_8xb128-8e_ms1mv2.py
  Metadata:
    Training Data: MS1MV2
    Trained: false
  Results: []
- Name: hypersface_plainnet_lfw
  In Collection: HypersFace (SCF)
  Config: configs/hypersface/hypersface_plainnet_lfw.py
  Metadata:
    Training Data: LFW split
    Trained: true
  Results: []
- Name: hypersface_plainnet_quickstart
  In Collection: HypersFace (SCF)
  Config: configs/hypersface/hypersface_plainnet_quickstart.py
  Metadata:
    Training Data: AT&T faces
    Trained: true
  Results: []
