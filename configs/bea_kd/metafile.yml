Collections:
- Name: BEA and BEA-KD
  README: configs/bea_kd/README.md
  Paper:
    Title: Probabilistic Knowledge Distillation of Face Ensembles
Models:
- Name: bea-kd_finished-student
  In Collection: BEA and BEA-KD
  Config: configs/bea_kd/bea-kd_finished-student.py
  Metadata:
    Training Data: CFP split
    Trained: true
  Results: []
- Name: bea-kd_xxs_1xb64-24e_cfp
  In Collection: BEA and BEA-KD
  Config: configs/bea_kd/bea-kd_xxs_1xb64-24e_cfp.py
  Metadata:
    Training Data: CFP split
    Trained: true
  Results: []
- Name: arcface_xxs_1xb64-24e_cfp
  In Collection: BEA and BEA-KD
  Config: configs/bea_kd/arcface_xxs_1xb64-24e_cfp.py
  Metadata:
    Training Data: CFP split
    Trained: true
  Results: []
- Name: bea-kd_new-student
  In Collection: BEA and BEA-KD
  Config: configs/bea_kd/bea-kd_new-student.py
  Metadata:
    Training Data: any faces
    Trained: false
  Results: []
- Name: bea-kd_mbf_8xb128-20e_webface12m
  In Collection: BEA and BEA-KD
  Config: configs/bea_kd/bea-kd_mbf_8xb128-20e_webface12m.py
  Metadata:
    Training Data: WebFace12M
    Trained: false
  Results: []
- Name: bea-kd_plainnet_lfw
  In Collection: BEA and BEA-KD
  Config: configs/bea_kd/bea-kd_plainnet_lfw.py
  Metadata:
    Training Data: LFW split
    Trained: true
  Results: []
- Name: bea-kd_quickstart
  In Collection: BEA and BEA-KD
  Config: configs/bea_kd/bea-kd_quickstart.py
  Metadata:
    Training Data: AT&T faces
    Trained: true
  Results: []
- Name: bea-kd_r12_8xb128-20e_webface12m
  In Collection: BEA and BEA-KD
  Config: configs/bea_kd/bea-kd_r12_8xb128-20e_webface12m.py
  Metadata:
    Training Data: WebFace12M
    Trained: false
  Results: []
- Name: kappa_r34_8xb128-8e_webface12m
  In Collection: BEA and BEA-KD
  Config: configs/bea_kd/kappa_r34_8xb128-8e_webface12m.py
  Metadata:
    Training Data: WebFace12M
    Trained: false
  Results: []
- Name: member1_r34_8xb128-20e_webface12m
  In Collection: BEA and BEA-KD
  Config: configs/bea_kd/member1_r34_8xb128-20e_webface12m.py
  Metadata:
    Training Data: WebFace12M
    Trained: false
  Results: []
- Name: member2_r34_8xb128-20e_webface12m
  In Collection: BEA and BEA-KD
  Config: configs/bea_kd/member2_r34_8xb128-20e_webface12m.py
  Metadata:
    Training Data: WebFace12M
    Trained: false
  Results: []
- Name: member3_r34_8xb128-20e_webface12m
  In Collection: BEA and BEA-KD
  Config: configs/bea_kd/member3_r34_8xb128-20e_webface12m.py
  Metadata:
    Training Data: WebFace12M
    Trained: false
  Results: []
- Name: member4_r34_8xb128-20e_webface12m
  In Collection: BEA and BEA-KD
  Config: configs/bea_kd/member4_r34_8xb128-20e_webface12m.py
  Metadata:
    Training Data: WebFace12M
    Trained: false
  Results: []
- Name: member5_r34_8xb128-20e_webface12m
  In Collection: BEA and BEA-KD
  Config: configs/bea_kd/member5_r34_8xb128-20e_webface12m.py
  Metadata:
    Training Data: WebFace12M
    Trained: false
  Results: []
