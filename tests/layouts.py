"""Other projects' files and programs, made small."""

import itertools
import json
import os
import zlib
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import onnx
import torch
from helpers import draw_face
from references import POINTS, save

from mmhyperface.models import FaceRecognizer

AUTHORS = json.loads((Path(__file__).parent / "models/families/authors_outputs.json").read_text())
"""The keys of each project's own network, made shallow and given 16 outputs; and what that network,
with ``drawn_weights`` and its project's preprocessing, made of ``test_published.IMAGE``."""


def write(path, rows, mark=" ", header=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(header + "".join(mark.join(map(str, row)) + "\n" for row in rows))
    return path


def lay_out_ijb(folder, faces):
    """IJB-C's files. Each person has a gallery template of two media, and two probe templates."""
    rng, rows, points = np.random.default_rng(0), [], []
    for person, images in enumerate(faces):
        for number, image in enumerate(images):
            name = f"{len(rows) + 1}.jpg"
            warp = cv2.getRotationMatrix2D((56, 56), rng.uniform(-25, 25), rng.uniform(1, 1.3))
            warp[:, 2] += 40
            save(folder / "loose_crop" / name, cv2.warpAffine(image, warp, (190, 200)))
            points.append(
                [name, *(POINTS @ warp[:, :2].T + warp[:, 2]).ravel(), rng.uniform(0.2, 1)]
            )
            rows.append([name, 100 + 10 * person + max(0, number - 2), 7 * person + max(1, number)])
    templates = sorted({template for _, template, _ in rows})
    gallery, probes = templates[::3], [t for t in templates if t % 10]
    pairs = [(g, p, int(g // 10 == p // 10)) for g in gallery for p in probes]
    header = "TEMPLATE_ID,SUBJECT_ID,FILENAME\n"

    def listed(name, own):
        lines = [(t, t // 10, f"img/{image}") for image, t, _ in rows if t in own]
        return write(folder / "meta" / name, lines, ",", header)

    return SimpleNamespace(
        rows=rows,
        pairs=pairs,
        probes=probes,
        galleries=[gallery[:4], gallery[4:]],
        weights={row[0]: row[-1] for row in points},
        points=write(folder / "meta/ijbc_name_5pts_score.txt", points),
        files=dict(
            templates=write(folder / "meta/ijbc_face_tid_mid.txt", rows),
            pairs=write(folder / "meta/ijbc_template_pair_label.txt", pairs),
            galleries=[
                listed("ijbc_1N_gallery_G1.csv", gallery[:4]),
                listed("ijbc_1N_gallery_G2.csv", gallery[4:]),
            ],
            probes=listed("ijbc_1N_probe_mixed.csv", probes),
        ),
    )


IRESNET = dict(type="IResNet", depth=[1, 2, 1, 1], width=16), dict(type="FCNeck", out_channels=16)


def save_as_arcface_torch(path, parts=IRESNET, prefix="", **preprocess):
    model = FaceRecognizer(*parts, preprocess=preprocess).eval()
    state = {prefix + key.partition(".")[2]: value for key, value in model.state_dict().items()}
    torch.save(state, path)
    return model, state


def drawn_weights(shapes):
    """The weights that the reference outputs were computed with."""
    state = {}
    for key, shape in shapes.items():
        x = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(shape)
        if key.endswith("num_batches_tracked"):
            x = 0
        elif key.endswith("running_var"):
            x = 1 + 0.1 * abs(x)
        elif len(shape) > 1:
            x = x / np.sqrt(np.prod(shape[1:]))
        else:
            x = 0.7 + 0.1 * x if key.endswith("weight") else 0.02 * x
        state[key] = torch.tensor(x, dtype=torch.float32)
    return state


def bin_content(pairs=20, first=20):
    same = [number % 2 == 0 for number in range(pairs)]
    people = [first + (n + side * (not s)) % 7 for n, s in enumerate(same) for side in (0, 1)]
    images = [cv2.imencode(".png", draw_face(p, n)[..., ::-1])[1] for n, p in enumerate(people)]
    return images, same


SRUN = """#!/usr/bin/env bash
echo "$@" > "$(dirname "$0")/arguments"
while [[ $1 == --* ]]; do [[ $1 == --ntasks=* ]] && tasks=${1#*=}; shift; done
for ((rank = 0; rank < tasks; rank++)); do
    SLURM_PROCID=$rank SLURM_LOCALID=$rank SLURM_NTASKS=$tasks SLURM_NODELIST=node "$@" &
    pids+=($!)
done
for pid in "${pids[@]}"; do wait "$pid" || exit 1; done
"""


def mock_slurm(folder):
    """Return the variables under which the slurm_ scripts run two processes here."""
    for name, text in dict(srun=SRUN, scontrol="#!/bin/sh\necho 127.0.0.1\n").items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    return dict(PATH=f"{folder}:{os.environ['PATH']}", GPUS="2", GPUS_PER_NODE="0")


def write_scrfd(path, faces, levels=3, order=1):
    """An SCRFD that sees a face at each ``(x, y, size)`` of its 640 pixels, in any photo.

    Each is reported by two neighbouring anchors, as by a real one.
    """
    anchors, columns = 2 if levels == 3 else 1, {1: [], 4: [], 10: []}
    for stride in (8 << level for level in range(levels)):
        for width, tables in columns.items():
            tables.append(np.zeros((640 // stride, 640 // stride, anchors, width), "f4"))
    for (x, y, size), (shift, score) in itertools.product(faces, [(0, 0.9), (1, 0.7)]):
        row, column = y // 16, x // 16 + shift
        corner = np.array([x, y]) / 16 - [column, row]
        columns[1][1][row, column, -1] = score
        columns[4][1][row, column, -1] = [*-corner, *(corner + size / 16)]
        columns[10][1][row, column, -1] = (corner + POINTS * size / 112 / 16).ravel()
    tables = [table.reshape(-1, width) for width, own in columns.items() for table in own]
    helper, names = onnx.helper, [f"out{n}" for n in range(len(tables))]
    nodes = [
        helper.make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(table))
        for name, table in zip(names, tables, strict=True)
    ]
    image = helper.make_tensor_value_info("input.1", 1, [1, 3, "h", "w"])
    outputs = [helper.make_tensor_value_info(name, 1, None) for name in names[::order]]
    graph = helper.make_graph(nodes, "scrfd", [image], outputs)
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 11)]), path
    )
    return path
