"""What every recogniser has, whoever made its network: μ, class centres, κ and a space."""

import copy
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.utils._pytree import tree_map_only

import mmhyperface
from mmhyperface.errors import InputError
from mmhyperface.io.checkpoints import FORMAT_VERSION, RECORD, digest_weights
from mmhyperface.io.images import CROP_SIZE
from mmhyperface.models.base import FaceModel, at_least_float32, evaluating
from mmhyperface.models.collapse import warn_if_collapsed
from mmhyperface.models.data_preprocessor import labels_of
from mmhyperface.models.heads.access import build_kappa_head, center_layer, head_loss
from mmhyperface.models.heads.margin import MarginHead
from mmhyperface.models.preprocess import Preprocess
from mmhyperface.parts import is_stock
from mmhyperface.parts.contracts import loss_terms
from mmhyperface.parts.stored import storable
from mmhyperface.scoring.ratio import Ratio
from mmhyperface.scoring.scorers import Choice, build_scorer, chosen
from mmhyperface.structures.batch import Samples
from mmhyperface.structures.embedding import FaceEmbedding
from mmhyperface.structures.identity import Identity, Record

Part = dict[str, Any]
State = Mapping[str, Tensor]


class Pass(NamedTuple):
    """One run of the network: the last feature map, what the head takes, and the embedding."""

    features: Tensor
    outputs: Any
    embedding: Any


def last_of(outputs: Any) -> Tensor:
    while isinstance(outputs, tuple | list):
        outputs = outputs[-1]
    return outputs


def as_map(outputs: Any) -> Tensor:
    """Return a backbone's last output as ``(b, c, h, w)``; tokens count as a map one high."""
    if (features := last_of(outputs)).ndim == 2:
        return features[:, :, None, None]
    return features.transpose(1, 2)[:, :, None] if features.ndim == 3 else features


def _note_record(model: "Recognizer", state: Any, prefix: str, metadata: dict[str, Any]) -> None:
    """Put the model's record into the state dict's metadata, which every runner saves."""
    with suppress(InputError):  # A part that is not registered fails when the model is saved.
        metadata[RECORD] = model.record()


def _detached(_: nn.Module, args: Any, kwargs: Any) -> Any:
    return tree_map_only(Tensor, Tensor.detach, (args, kwargs))


class Recognizer(FaceModel):
    """A network that gives μ, a classifier that trains it, and a head that gives κ.

    Attributes:
        parts: The arguments that rebuild it.
        mu_parts: The children that make μ.
        classifier_path: The module that only training needs, and that holds the class centres.
        dim: The embedding's size.
        rotation: Applied last, if the model was aligned to another. It may change the size.
        source: The file that it was loaded from, if any.
        steady: While μ trains, BatchNorm statistics stay and there is no dropout.
    """

    parts: dict[str, Any]
    mu_parts: tuple[str, ...]
    classifier_path: str | None
    preprocess: Preprocess
    feature_shape: tuple[int, ...]
    head: Any
    kappa_head: Any
    rotation: Tensor | None
    source: str | None = None
    steady = False
    kappa_loss_scale = 1.0
    _seen_faces = False

    def __init__(self, joint: bool, flip_test: bool, init_cfg: Any) -> None:
        super().__init__(flip_test, init_cfg)
        self.joint = joint
        self.join_space("")
        self.register_buffer("rotation", None)
        self._register_state_dict_hook(_note_record)

    def set_kappa_head(self, settings: Part | None) -> None:
        """Build a new κ head, in place of any that it has."""
        self.parts["kappa_head"] = copy.deepcopy(settings)
        self.kappa_head = settings and build_kappa_head(settings, self.feature_shape, self.dim)
        self.take_fit({})

    def take_fit(self, fitted: Mapping[str, Any]) -> None:
        """Set the scorer's ``tempering`` and ``ratio``. One that is not given is reset."""
        usual = "cosine" if not self.has_kappa else "llr" if fitted.get("ratio") else "mls"
        self.scorer = build_scorer(self.parts.get("scorer") or usual, fitted)

    def set_scorer(self, choice: Choice | None) -> None:
        """Name the scorer that its checkpoints keep. ``None`` leaves it as it is."""
        if choice is not None:
            self.scorer = chosen(self.scorer, storable(choice))
            self.parts["scorer"] = self.scorer.config

    def _finish(self, kappa_head: Part | None, scorer: Choice | None) -> None:
        """Add the last parts, and freeze all that is not to be trained."""
        self.set_kappa_head(kappa_head)
        self.set_scorer(scorer)
        for part in () if self.trains_mu else self._network():
            part.freeze() if isinstance(part, MarginHead) else part.requires_grad_(False)
        self.train()

    def _network(self) -> list[nn.Module]:
        return [part for name, part in self.named_children() if name in (*self.mu_parts, "head")]

    def _blank(self) -> Tensor:
        return torch.zeros(1, 3, CROP_SIZE, CROP_SIZE)

    @property
    def trains_mu(self) -> bool:
        return self.joint or self.kappa_head is None

    @property
    def has_kappa(self) -> bool:
        return self.kappa_head is not None and getattr(self.kappa_head, "gives_kappa", True)

    @property
    def is_gaussian(self) -> bool:
        return self.kappa_head is not None and not self.has_kappa

    def train(self, mode: bool = True) -> "Recognizer":
        super().train(mode)
        for part in () if self.trains_mu and not self.steady else self._network():
            part.eval()
        return self

    def join_space(self, space_id: str, taught: bool = False) -> None:
        """Take the space of a checkpoint, of shared centres, or of an alignment's target.

        With ``taught``, it is a teacher's space, which is kept even if a classifier trains too.
        """
        self._joined_space, self._taught = space_id, taught

    @property
    def _kept_space(self) -> str:
        """The space that was joined; empty if μ trains against centres that move."""
        free = self.head is not None and self.trains_mu and not self.classifier_frozen
        return "" if free and not self._taught else self._joined_space

    @property
    def space_id(self) -> str:
        """That of the space which the model has joined, or else a name made from its weights."""
        return self._kept_space or digest_weights(self.split(self.state_dict())["mu"])

    def identity(self) -> Identity:
        state = self.split(self.state_dict())
        weights = digest_weights(state["mu"] | state["kappa_head"], self.preprocess.settings)
        return Identity(space_id=self.space_id, weights=weights, dim=self.dim)

    def record(self) -> Record:
        """Describe the model for its checkpoint, without reading its weights."""
        return Record(
            format_version=FORMAT_VERSION,
            written_by=mmhyperface.__version__,
            model=storable(dict(self.parts, preprocess=self.preprocess.settings)),
            space_id=self._kept_space,
            tempering=self.scorer.tempering._asdict(),
            ratio=self.scorer.ratio,
        )

    def split(self, state: State) -> dict[str, dict[str, Tensor]]:
        """Sort weights into ``mu``, ``classifier``, ``margin``, ``kappa_head`` and ``other``."""
        paths = {"head.margin": "margin", self.classifier_path: "classifier"}
        paths.update(dict.fromkeys((*self.mu_parts, "rotation"), "mu"), kappa_head="kappa_head")
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, value in state.items():
            fitting = (group for path, group in paths.items() if f"{key}.".startswith(f"{path}."))
            groups[next(fitting, "other")][key] = value
        return groups

    def make_room(self, state: State, prefix: str = "") -> None:
        """Add a rotation if the weights to load have one. It comes from aligning, not a config."""
        if (stored := state.get(f"{prefix}rotation")) is not None and self.rotation is None:
            self.rotation = torch.eye(self.dim, stored.shape[-1], device=self.device)
            self.dim = stored.shape[-1]

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any, **options: Any) -> None:
        self.make_room(state, prefix)
        super()._load_from_state_dict(state, prefix, *args, **options)

    def set_classifier(self, state: State) -> None:
        """Keep the class centres among a checkpoint's weights, frozen; or none, if it has none."""
        raise NotImplementedError

    def rotate(self, rotation: Tensor, space_id: str) -> None:
        """Turn μ and the centres into another space, by a matrix from ``procrustes``."""
        rotation = rotation.to(self.device)
        self.rotation = rotation if self.rotation is None else self.rotation @ rotation
        self.dim = rotation.shape[1]
        self.join_space(space_id)
        if self.scorer.ratio:
            turned = Ratio.read(self.scorer.ratio).rotated(rotation)
            self.take_fit(dict(self.scorer.fitted, ratio=turned.stored()))

    def resize_embedding(self, dim: int) -> None:
        """Give embeddings of a teacher's size, if that can be arranged."""
        raise InputError(
            f"The student has {self.dim} dimensions and the teachers {dim}. Set the student's "
            f"neck.out_channels to {dim}."
        )

    @property
    def _center_layer(self) -> Any:
        name = center_layer(self.head)
        layer = None if name is None else self.head.get_submodule(name)
        return layer if layer is not None and layer.weight.shape[1] == self.dim else None

    @property
    def num_classes(self) -> int:
        """How many people have a centre in μ's space; 0 without a classifier."""
        if isinstance(self.head, MarginHead):
            return self.head.num_classes
        layer = self._center_layer
        return 0 if layer is None else len(layer.weight) // getattr(layer, "k", 1)

    @property
    def classifier_frozen(self) -> bool:
        if isinstance(self.head, MarginHead):
            return self.head.frozen
        return self.head is not None and not any(p.requires_grad for p in self.head.parameters())

    def centers_of(self, labels: Tensor, mu: Tensor | None = None) -> Tensor:
        """Look up unit class centres, ``(b, d)``; of several sub-centres, the nearest to ``mu``."""
        if isinstance(self.head, MarginHead):
            return self.head.centers(labels)
        if (layer := self._center_layer) is None:
            raise InputError(
                "κ learns from class centres, and the model's head has no weight matrix of "
                f"{self.dim} columns. Use one that has, or 'mmhyperface fit-kappa'."
            )
        own = layer.weight.detach().unflatten(0, (self.num_classes, -1))[labels]
        own = normalize(own, dim=-1)
        if mu is None or own.shape[1] == 1:
            return own[:, 0]
        nearest = (own * mu.detach()[:, None]).sum(dim=-1).argmax(dim=1)
        return own.take_along_dim(nearest[:, None, None], dim=1)[:, 0]

    def run(self, images: Tensor, piped: bool = False) -> Pass:
        """Run the network on crops or, if ``piped``, on what one of mmpretrain's pipelines gave."""
        raise NotImplementedError

    def _embedding(self, features: Tensor, raw: Tensor) -> Any:
        norm = (raw := at_least_float32(raw)).detach().norm(dim=-1)
        if self.rotation is not None:
            with torch.autocast(raw.device.type, enabled=False):
                raw = raw @ self.rotation
        spread = None if self.kappa_head is None else self.kappa_head(features, norm)
        return FaceEmbedding(normalize(raw, dim=-1), spread, norm)

    def embed_batch(self, images: Tensor, samples: Samples) -> Any:
        return self.run(images, "stock" in samples).embedding

    def notice_collapse(self, images: Tensor, samples: Samples | None = None) -> None:
        if self.source and not self._seen_faces:
            with evaluating(self):
                self._seen_faces = warn_if_collapsed(
                    lambda x: self.embed_batch(x, samples or {}).mu,
                    images.to(self.device),
                    self.source,
                    self.preprocess.settings,
                )

    def shield_from_classifier(self) -> None:
        """Let the labels train the classifier alone, which then only reads the embedding."""
        classifier = self.get_submodule(self.classifier_path or "head")
        classifier.register_forward_pre_hook(_detached, with_kwargs=True)

    def label_losses(self, ran: Pass, samples: Samples) -> dict[str, Tensor]:
        """Return the classifier's own loss, if it has one."""
        if self.head is None or not getattr(self.head, "loss_weight", 1):
            return {}
        name = "loss_cls" if is_stock(type(self.head)) else "loss_margin"
        return {name: head_loss(self.head, ran.outputs, ran.embedding.mu, samples)}

    def loss_inputs(self, embedding: Any) -> tuple[Tensor, Tensor]:
        """Return μ and κ for a loss that reads both."""
        return embedding[:2]

    def _kappa_losses(self, embedding: Any, samples: Samples) -> dict[str, Tensor]:
        mu, spread = self.loss_inputs(embedding)
        labels, loss = labels_of(samples), self.kappa_head.loss
        if getattr(loss, "takes_labels", False):
            name, target = "loss_mls", labels
        elif "shares" in samples:
            # The loss is linear in the centre, so this is its mean over the two people mixed.
            shares, people = (column.T for column in samples["shares"].topk(2))
            centers = torch.stack([self.centers_of(own, mu) for own in people])
            name, target = "loss_kl_dirac", (shares[..., None] * centers).sum(dim=0)
        else:
            name, target = "loss_kl_dirac", self.centers_of(labels, mu)
        terms = loss_terms(loss, name, loss(mu, spread, target))
        scaled = {key: self.kappa_loss_scale * term for key, term in terms.items()}
        return dict(scaled, kappa=spread.detach().mean())

    def require_head(self) -> None:
        if self.head is None:
            raise InputError(
                "Training needs class centres. Give the model a MarginHead as head; outside "
                "FaceRunner, which can count the people, it needs its num_classes."
            )

    def loss(self, images: Tensor, samples: Samples) -> dict[str, Tensor]:
        self.require_head()
        ran = self.run(images, "stock" in samples)
        losses = self.label_losses(ran, samples) if self.trains_mu else {}
        if self.kappa_head is not None:
            losses.update(self._kappa_losses(ran.embedding, samples))
        return losses
