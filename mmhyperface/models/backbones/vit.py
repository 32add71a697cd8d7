"""arcface_torch's vision transformer, built from timm's."""

from torch import Tensor, nn

from mmhyperface.errors import InputError
from mmhyperface.io.images import CROP_SIZE
from mmhyperface.registry import MODELS


@MODELS.register_module()
class FaceViT(nn.Module):
    """A ViT with no class token, which gives its tokens as a map. Follow it by ``TokenNeck``.

    Args:
        width: Of a token.
        depth: The number of blocks.
        heads: Of the attention.
        patch_size: A patch's side. What is left over at the right and the bottom is not seen.
        grid: The patches on a side; by default, as many as fit in a crop.
        hidden_width: Of the MLPs; by default four times ``width``.
        drop_path: The share of blocks that training skips, at the deepest.
    """

    def __init__(
        self,
        width: int = 256,
        depth: int = 12,
        heads: int = 8,
        patch_size: int = 9,
        grid: int | None = None,
        hidden_width: int | None = None,
        drop_path: float = 0.0,
    ) -> None:
        from timm.models import VisionTransformer

        super().__init__()
        if width % heads:
            raise InputError(f"FaceViT's {heads} heads do not divide its width of {width}.")
        self.grid = grid or CROP_SIZE // patch_size
        self.side, self.out_shape = self.grid * patch_size, (width, self.grid, self.grid)
        self.vit = VisionTransformer(
            self.side,
            patch_size,
            num_classes=0,
            global_pool="",
            embed_dim=width,
            depth=depth,
            num_heads=heads,
            mlp_ratio=((hidden_width or 4 * width) + 0.5) / width,  # timm rounds down.
            qkv_bias=False,
            class_token=False,
            drop_path_rate=drop_path,
            norm_layer=nn.LayerNorm,
            act_layer=nn.ReLU6,
        )

    def forward(self, x: Tensor) -> Tensor:
        if not all(0 <= int(n) - self.side < self.side // self.grid for n in x.shape[2:]):
            raise InputError(
                f"This FaceViT takes {self.side} pixels a side, not {tuple(x.shape[2:])}. Set "
                "the model's preprocess.size, or pass --size."
            )
        tokens = self.vit.forward_features(x[..., : self.side, : self.side])
        return tokens.transpose(1, 2).reshape(-1, *self.out_shape)
