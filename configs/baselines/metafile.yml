Collections:
- Name: Baselines
  README: configs/baselines/README.md
Models:
- Name: ae-kd_plainnet_lfw
  In Collection: Baselines
  Config: configs/baselines/ae-kd_plainnet_lfw.py
  Metadata:
    Training Data: LFW split
    Trained: true
  Results: []
- Name: ca-mkd_plainnet_lfw
  In Collection: Baselines
  Config: configs/baselines/ca-mkd_plainnet_lfw.py
  Metadata:
    Training Data: LFW split
    Trained: true
  Results: []
- Name: dgkd_plainnet_lfw
  In Collection: Baselines
  Config: configs/baselines/dgkd_plainnet_lfw.py
  Metadata:
    Training Data: LFW split
    Trained: true
  Results: []
- Name: eff-kd_plainnet_lfw
  In Collection: Baselines
  Config: configs/baselines/eff-kd_plainnet_lfw.py
  Metadata:
    Training Data: LFW split
    Trained: true
  Results: []
- Name: hydra_plainnet_lfw
  In Collection: Baselines
  Config: configs/baselines/hydra_plainnet_lfw.py
  Metadata:
    Training Data: LFW split
    Trained: true
  Results: []
- Name: meal_plainnet_lfw
  In Collection: Baselines
  Config: configs/baselines/meal_plainnet_lfw.py
  Metadata:
    Training Data: LFW split
    Trained: true
  Results: []
- Name: mse_plainnet_lfw
  In Collection: Baselines
  Config: configs/baselines/mse_plainnet_lfw.py
  Metadata:
    Training Data: LFW split
    Trained: true
  Results: []
- Name: pfe-g_plainnet_lfw
  In Collection: Baselines
  Config: configs/baselines/pfe-g_plainnet_lfw.py
  Metadata:
    Training Data: LFW split
    Trained: true
  Results: []
- Name: pfe-v_plainnet_lfw
  In Collection: Baselines
  Config: configs/baselines/pfe-v_plainnet_lfw.py
  Metadata:
    Training Data: LFW split
    Trained: true
  Results: []
- Name: takd_plainnet_lfw
  In Collection: Baselines
  Config: configs/baselines/takd_plainnet_lfw.py
  Metadata:
    Training Data: LFW split
    Trained: true
  Results: []
