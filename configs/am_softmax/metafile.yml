Collections:
- Name: AM-Softmax
  README: configs/am_softmax/README.md
  Paper:
    Title: Additive Margin Softmax for Face Verification
Models:
- Name: am-softmax_r100_8xb128-20e_ms1mv2
  In Collection: AM-Softmax
  Config: configs/am_softmax/am-softmax_r100_8xb128-20e_ms1mv2.py
  Metadata:
    Training Data: MS1MV2
    Trained: false
  Results: []
- Name: am-softmax_r24_8xb128-20e_ms1mv2
  In Collection: AM-Softmax
  Config: configs/am_softmax/am-softmax_r24_8xb128-20e_ms1mv2.py
  Metadata:
    Training Data: MS1MV2
    Trained: false
  Results: []
