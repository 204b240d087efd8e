import numpy as np

from tests.functions.networks.support import agree, random_calls


@random_calls
def test_masks(draws):
    outer, (queries, keys, width, values) = draws.shape(draws.integer(0, 3), 1, 2), draws.shape(4)
    shape = draws.one_of((queries, keys), (1, keys), (*outer, queries, keys), (*outer, queries, 1))
    allowed = draws.rng.random(shape) < 0.6
    mask = draws.one_of(allowed, np.where(allowed, draws.normal(*shape), -np.inf), draws.normal(*shape), None)
    causal = mask is None and draws.flag()
    scale = draws.one_of(None, 0.3, 2, 0.1 if causal else -0.5)  # PyTorch's fused causal kernel gives NaN below 0.
    agree(
        f"scaled_dot_product_attention(q, k, v, mask, 0.0, {causal}, scale={scale})",
        q=draws.normal(*outer, queries, width),
        k=draws.normal(*outer, keys, width),
        v=draws.normal(*outer, keys, draws.one_of(width, values)),
        mask=mask,
    )


@random_calls
def test_shared_and_broadcast_heads(draws):
    queries, keys, width = draws.shape(3, 1, 3)
    heads, grouped = draws.one_of(1, 2, 3), draws.one_of(True, True, False)
    agree(
        f"scaled_dot_product_attention(q, k, v, is_causal={draws.flag()}, enable_gqa={grouped})",
        q=draws.normal(2, draws.one_of(6, 2), queries, width),
        k=draws.normal(draws.integer(1, 2), heads, keys, width),
        v=draws.normal(2, draws.one_of(heads, heads, 1), keys, width + 1),
    )


@random_calls
def test_empty_axes(draws):
    batch, queries, keys, width, values = draws.shape(5, 0, 2)
    agree(
        f"scaled_dot_product_attention(q, k, v, is_causal={draws.flag()})",
        q=draws.normal(batch, queries, width),
        k=draws.normal(batch, keys, width),
        v=draws.normal(batch, keys, values),
    )


@random_calls
def test_a_mask_beside_is_causal_applies_both(draws):
    q, k, v = (draws.normal(1, 2, 3, 4) for _ in range(3))
    both, causal = "scaled_dot_product_attention(q, k, v, m, is_causal=True)", np.tri(3, dtype=bool)
    arrays = {"q": q, "k": k, "v": v, "m": draws.normal(3, 3) < 0.5, "causal": causal}
    agree(both, torch_text="scaled_dot_product_attention(q, k, v, m & causal)", **arrays)
