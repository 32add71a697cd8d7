# As in the paper: μ starts from the recogniser and trains along with κ, against fixed centres.
_base_ = "./hypersface-arcface_r100_8xb128-8e_ms1mv2.py"

model = dict(joint=True)
