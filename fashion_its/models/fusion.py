"""The paper's post encoder: attentive averaging of words (Eq. 1) and gated fusion (Eq. 2-3)."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt32

from fashion_its.models.base import Batch, Encoder, Words
from fashion_its.models.frozen import standardised
from fashion_its.models.layers import MLP, chained
from fashion_its.runtime.rng import dropout


class AttentiveAverage(nn.Module):
    """Eq. 1: g = Σ softmax(MLP₂(fᵢ)) fᵢ, with fᵢ = MLP(vᵢ). A post with no words gets zeros."""

    width: int
    attention: bool
    dtype: Any

    @nn.compact
    def __call__(self, words: Words, posts: int) -> Float[Array, "posts width"]:
        # Each distinct word goes through the first layer once. The second layer is linear, so it
        # commutes with the average and runs once a post.
        mlp = MLP((self.width, self.width), self.dtype, name="words")
        hidden = nn.relu(mlp.hidden(words.vectors))
        weights = jnp.ones(words.word.shape, hidden.dtype)
        if self.attention:
            attention = MLP((self.width // 4, 1), self.dtype, name="attention")
            logits = attention.output(nn.relu(chained(hidden, mlp.output, attention.hidden)))
            logits = logits[words.word, 0]
            peaks = jax.ops.segment_max(jax.lax.stop_gradient(logits), words.post, posts + 1)
            weights = jnp.exp(logits - peaks[words.post])
        totals = jax.ops.segment_sum(weights, words.post, posts + 1)
        weighted = (weights / totals[words.post])[:, None] * hidden[words.word]
        average = jax.ops.segment_sum(weighted, words.post, posts, indices_are_sorted=True)
        return jnp.where(totals[:posts, None] > 0, mlp.output(average), 0)


class GatedFusion(Encoder):
    """Has layers only for the modalities that the batch holds."""

    transform: ClassVar[str] = "photos_and_words"

    width: int = 256
    attention: bool = True
    gating: bool = True
    standardise: bool = True
    dropout: float = 0.0

    @nn.compact
    def __call__(
        self, batch: Batch, rng: UInt32[Array, " posts"] | None = None
    ) -> Float[Array, "posts width"]:
        def gate(name: str, x: Array, *by: Array) -> Array:
            mlp = MLP((self.width, x.shape[1]), self.dtype, name=f"{name}_gate")
            return x * nn.sigmoid(mlp(*by))

        texts = {
            field: AttentiveAverage(self.width, self.attention, self.dtype, name=field)(
                words, len(batch.real)
            )
            for field, words in sorted(batch.words.items())
        }
        if self.gating and len(texts) == 2:
            hashtags, title = texts["hashtags"], texts["title"]  # Eq. 2 uses the old values twice.
            texts = {
                "hashtags": gate("hashtags", hashtags, title),
                "title": gate("title", title, hashtags),
            }
        parts = list(texts.values())
        if "image" in batch.dense:
            image = standardised(self, batch.dense["image"])
            parts.insert(0, gate("image", image, *parts) if self.gating and parts else image)
        parts = [dropout(part, self.dropout, rng, layer) for layer, part in enumerate(parts)]
        # Small outputs start the softmax over distances near uniform.
        return MLP((2 * self.width, self.width), self.dtype, gain=0.1, name="fusion")(*parts)
