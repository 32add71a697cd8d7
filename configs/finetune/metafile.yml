Collections:
- Name: Fine-tuning
  README: configs/finetune/README.md
Models:
- Name: finetune_own-people
  In Collection: Fine-tuning
  Config: configs/finetune/finetune_own-people.py
  Metadata:
    Training Data: Families in the Wild
    Trained: true
  Results: []
