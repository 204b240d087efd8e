"""Faults for `on_tape.py`: the function whose cases must find each, a piece of that file, and what replaces it."""

SUMS = "grads[parent] = grads[parent] + grad if parent in grads else grad"
ONES = "return g.sum(ones, keepdims=True)"
LEADING = "g = g.sum(tuple(range(g.ndim - len(shape))))"
RESTORED = "np.expand_dims(g, axes)"
COUNT = "count = np.prod([x.shape[each] for each in axes])"
SHIFTED = "x - x.max(axis, keepdims=True))"
INVERSE = "np.argsort(axes_of(x, axes))"
PRODUCTS = "to_both(a, b, g @ b.mT, a.mT @ g)"
FOLDED = "folded(parts, places, x, padding), of_weight"

FAULTS = {
    # The backward sweep
    "a second gradient replaces the first": ("mul", SUMS, "grads[parent] = grad"),
    "a sum is made in a buffer that is shared": (
        "add",
        SUMS,
        "old = grads.get(parent); in_place = isinstance(old, np.ndarray) and old.flags.writeable; "
        "grads[parent] = grad if old is None else np.add(old, grad, out=old if in_place else None)",
    ),
    "nodes are visited breadth first": ("mul", "sorted(nodes, key=lambda node: -node.time)", "nodes"),
    "an operand that stands twice counts once": (
        "mul",
        "zip(node.parents, node.backward(grads[node]), strict=True)",
        "dict(zip(node.parents, node.backward(grads[node]), strict=True)).items()",
    ),
    "an output's own upstream is lost when it is used again": (
        "mul",
        SUMS,
        SUMS.replace("in grads else", "in grads and parent not in outputs else"),
    ),
    # Broadcasting
    "a broadcast row is averaged": ("add", ONES, "return g.mean(ones, keepdims=True) if ones == (0,) else " + ONES[7:]),
    "only the first axis of one is summed": (
        "mul",
        ONES,
        "return g.sum(ones[:1], keepdims=True)[tuple(map(slice, shape))]",
    ),
    "a middle axis of one keeps its first slice": (
        "sub",
        ONES,
        "return g.sum(tuple({0, g.ndim - 1} & {*ones}), keepdims=True)[tuple(map(slice, shape))]",
    ),
    "only one leading axis is summed": (
        "add",
        LEADING,
        "g = g.sum(0)[(0,) * (g.ndim - len(shape) - 1)] if g.ndim > len(shape) else g",
    ),
    "a scalar gets the mean": ("mul", LEADING, LEADING + " if shape else g.mean()"),
    "the left of a difference is not summed": (
        "sub",
        "to_both(a, b, g, -g)",
        "(g, unbroadcast(-g, b.shape))",
    ),
    "a divisor's gradient is summed before it is multiplied": (
        "div",
        "to_both(a, b, g / b, -g * a / b**2)",
        "(unbroadcast(g / b, a.shape), -unbroadcast(g, b.shape) * unbroadcast(a + 0 * g, b.shape) / b**2)",
    ),
    "where does not sum its first branch": (
        "where",
        "*to_both(a, b, g * mask, g * ~mask)",
        "g * mask, unbroadcast(g * ~mask, b.shape)",
    ),
    # Elementwise
    "a divisor loses its sign": ("div", "g / b, -g", "g / abs(b), -g"),
    "a power goes through the logarithm of its base": ("pow", "a ** (b - 1.0)", "np.exp((b - 1) * np.log(a))"),
    "both sides of a tie get the whole gradient": (
        "maximum",
        "g * share, g * (1 - share)",
        "g * (a >= b), g * (a <= b)",
    ),
    "a vector loop drops its remainder": (
        "exp",
        "[g * np.exp(x)]",
        "[g * np.exp(x) * (np.arange(x.size) < (x.size // 16 * 16 or 16)).reshape(x.shape)]",
    ),
    "a gradient of rank 0 gains an axis": ("tanh", "[g / np.cosh(x) ** 2]", "[np.atleast_1d(g / np.cosh(x) ** 2)]"),
    "the slope of sigmoid overflows": ("sigmoid", "np.exp(-abs(x))", "np.exp(-x)"),
    "the slope of abs divides by it": ("abs", "g * np.sign(x)", "g * x / abs(x)"),
    "leaky_relu keeps the default slope": ("leaky_relu", "negative_slope * g", "0.01 * g"),
    "a bound of zero is taken for none": ("clip", "(x >= lowest)", "(x >= (min or -np.inf))"),
    # Reductions
    "a middle axis is put back in front": (
        "sum",
        RESTORED,
        "(g.reshape(1, *g.shape).repeat(x.size // g.size, 0).reshape(x.shape) "
        "if len(axes) == 1 and 0 < axes[0] < x.ndim - 1 else np.expand_dims(g, axes))",
    ),
    "a reduced axis is left to broadcasting": ("sum", RESTORED, "(g if x.ndim == 2 else np.expand_dims(g, axes))"),
    "keepdims is ignored on the way back": (
        "max",
        "spread(g, x, axes, keepdims) * shares",
        "spread(g, x, axes, False) * shares",
    ),
    "a mean counts only its first axis": ("mean", COUNT, "count = x.size if axis is None else x.shape[axes[0]]"),
    "a mean takes axis 0 for no axis": ("mean", COUNT, COUNT + " if axis else x.size"),
    "a negative axis is taken for the last": (
        "mean",
        COUNT,
        COUNT + " if axis is None or np.min(axis) >= 0 else x.shape[-1]",
    ),
    "ties are counted over the whole tensor": (
        "max",
        "hits / hits.sum(axes, keepdims=True)",
        "hits * hits.any(axes).sum() / hits.sum()",
    ),
    "var forgets ddof": ("var", "for each in axes]) - ddof)", "for each in axes]))"),
    "the slope of logsumexp overflows": ("logsumexp", "probabilities(x, axes)", "np.exp(x) / np.exp(y)"),
    # Along an axis
    "softmax overflows": ("softmax", SHIFTED, "x)"),
    "softmax shifts every row by one maximum": ("softmax", SHIFTED, "x - x.max())"),
    "softmax sums only its first block": (
        "softmax",
        "(g * y).sum(axis, keepdims=True)",
        "(g * y).take(range(min(16, y.shape[axis])), axis).sum(axis, keepdims=True)",
    ),
    "softmax knows only the first and last axis": (
        "softmax",
        "(g * y).sum(axis, keepdims=True)",
        "(g * y).sum(-1 if axis else 0, keepdims=True)",
    ),
    "cumsum reverses axis 1": (
        "cumsum",
        "np.flip(np.flip(g, axis).cumsum(axis), axis)",
        "np.flip(np.flip(g, 1 % g.ndim).cumsum(axis), 1 % g.ndim)",
    ),
    # Movement
    "a permutation is taken for its own inverse": ("permute", INVERSE, "axes"),
    "a negative axis spoils the inverse permutation": ("permute", INVERSE, "np.argsort(axes)"),
    "transpose swaps only the last two axes": ("transpose", "[g.T]", "[(g.mT if g.ndim > 1 else g).reshape(x.shape)]"),
    "reshape reads an upstream in the order of its memory": (
        "reshape",
        "g.reshape(x.shape)]",
        "g.ravel('K').reshape(x.shape)]",
    ),
    "roll goes back by the size of its shift": ("roll", "np.negative(shift)", "-np.abs(shift)"),
    "a reversed slice is not reversed again": (
        "getitem",
        "grad[key] = g\n",
        "grad[key] = g[..., ::-1] if isinstance(key, tuple) and (getattr(key[-1], 'step', 1) or 1) < 0 else g\n",
    ),
    "concat cuts at sizes and not at their sums": (
        "concat",
        "np.split(g, ends[:-1], axis)",
        "[g.take(range(at, at + each.values.shape[axis]), axis) "
        "for at, each in zip([0, *np.diff(ends, prepend=0)], tensors)]",
    ),
    "a repeated index is written and not added": (
        "index_select",
        "np.add.at(np.moveaxis(grad, axis, 0), index, np.moveaxis(g, axis, 0))",
        "np.moveaxis(grad, axis, 0)[index] = np.moveaxis(g, axis, 0)",
    ),
    "an axis is moved on one side and swapped on the other": (
        "index_select",
        "np.moveaxis(g, axis, 0))",
        "np.swapaxes(g, axis, 0))",
    ),
    # Products and layers
    "a square operand is not transposed": ("matmul", "g @ b.mT,", "g @ (b if b.shape[-1] == b.shape[-2] else b.mT),"),
    "a product drops what is past its last full tile": (
        "matmul",
        "a.mT @ g)",
        "a.mT[..., : g.shape[-2] // 16 * 16 or None] @ g[..., : g.shape[-2] // 16 * 16 or None, :])",
    ),
    "a matrix on the left is not summed over the stack": (
        "matmul",
        PRODUCTS,
        "to_both(a, b, (g @ b.mT)[(0,) * (g.ndim - 2 if a.ndim == 2 else 0)], a.mT @ g)",
    ),
    "linear takes a lone vector for a batch": (
        "linear",
        "rows.sum(0)",
        "rows.sum(0) if g.ndim > 1 else g.sum() + 0 * bias",
    ),
    "a convolution forgets its dilation": (
        "conv1d",
        FOLDED,
        FOLDED.replace("places", "places[:, :1] + np.arange(size)"),
    ),
    "padding is dilated too": (
        "conv1d",
        FOLDED,
        "folded(parts, np.maximum(places - padding * (dilation - 1), 0), x, padding), of_weight",
    ),
    "every group gets the first group's weights": ("conv1d", "grouped, w)", "grouped, w[[0] * groups])"),
    "a pool counts its padding on the way back": ("avg_pool1d", "(g / counts)", "(g / size)"),
    "overlapping windows overwrite each other": (
        "avg_pool1d",
        "np.add.at(grad, (..., places), parts)",
        "grad[..., places] = parts",
    ),
    "layer_norm sums one batch axis": (
        "layer_norm",
        "(g * z).sum(batch)",
        "(g * z).sum(batch[:1])[(0,) * len(batch[1:])]",
    ),
    "layer_norm keeps the default eps": (
        "layer_norm",
        "centred / deviation",
        "centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5)",
    ),
    "a summed loss is divided on the way back": (
        "mse_loss",
        "[2 * share * g * (x - target),",
        "[2 * g * (x - target) / (1 if reduction == 'none' else x.size),",
    ),
}
