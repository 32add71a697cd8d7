"""Compare two aligned faces by an export's own score, with only NumPy and onnxruntime.

    python examples/onnx_verify.py model.onnx a.png b.png

The model is from ``mmhyperface export``. Pillow is used only to open the two 112×112 crops.
"""

import base64
import json
import sys
from typing import Any

import numpy as np
import onnxruntime


def log_ratio(ratio: dict[str, Any], mu: np.ndarray, raw_kappa: np.ndarray) -> float:
    """Score two faces, ``(2, d)`` and ``(2,)``. docs/mathematics.md explains each step."""
    knots, log_kappa = ratio["knots"], np.log(raw_kappa)
    rows = np.frombuffer(base64.b64decode(ratio["vectors"]), "<f2").reshape(-1, ratio["dim"])
    means, directions = np.split(rows.astype(float), [len(knots)])
    shares = np.stack([np.interp(log_kappa, knots, own) for own in np.eye(len(knots))], axis=1)
    centred = mu - shares @ means
    a, b = (own / np.linalg.norm(own) for own in centred - centred @ directions.T @ directions)
    slope, offset = (shares[0] @ np.array(ratio[key]) @ shares[1] for key in ("slope", "offset"))
    return float(slope * (a @ b) + offset)


def mutual_likelihood(mu: np.ndarray, kappa: np.ndarray) -> float:
    """MLS, by three terms of Debye's expansion: within 1e-5 from 64 dimensions up."""
    order = (dim := mu.shape[1]) / 2 - 1
    w = np.hypot(order, [*kappa, np.linalg.norm(kappa @ mu)])
    p = (order / w) ** 2
    series = 1 + (3 - 5 * p) / (24 * w) + (81 - 462 * p + 385 * p**2) / (1152 * w**2)
    first, second, fused = order * np.log(order + w) - w + np.log(w / series**2) / 2
    return float(first + second - fused - (dim - 1) / 2 * np.log(2 * np.pi))


def verify(session: onnxruntime.InferenceSession, crops: np.ndarray) -> dict[str, Any]:
    """Judge two RGB crops, ``(2, 112, 112, 3)``."""
    said = session.get_modelmeta().custom_metadata_map
    ratio, tempering, scorer, rule = (
        json.loads(said.get(key, "null")) for key in ("ratio", "tempering", "scorer", "thresholds")
    )
    name = scorer["type"] if scorer else "llr" if ratio else "mls"
    if name not in ("llr", "mls"):
        raise SystemExit(f"This export decides by {name}, which this example does not have.")
    data = (crops.transpose(0, 3, 1, 2).astype(np.float32) - 127.5) / 127.5
    mu, kappa = (x.astype(np.float64) for x in session.run(["mu", "kappa"], {"data": data}))
    raw_kappa = (kappa / tempering["scale"]) ** (1 / tempering["power"])
    score = log_ratio(ratio, mu, raw_kappa) if name == "llr" else mutual_likelihood(mu, kappa)
    answer = dict(decision="unsure", score=score, kappa=kappa.tolist())
    if rule:
        logit = np.polyval(rule.get("log_odds") or [rule["slope"], rule["intercept"]], score)
        answer["probability"] = (1 + np.tanh(logit / 2)) / 2
        if kappa.min() >= (rule["kappa_floor"] or 0):
            below = "unsure" if logit >= 0 else "different"
            answer["decision"] = "same" if score > rule["threshold"] else below
    return answer


if __name__ == "__main__":
    from PIL import Image

    model, *paths = sys.argv[1:]
    images = np.stack([np.asarray(Image.open(path).convert("RGB")) for path in paths])
    print(json.dumps(verify(onnxruntime.InferenceSession(model), images)))
