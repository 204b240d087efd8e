// gaudit's functions in TensorFlow.js. `gaudit ops NAME` shows the arguments that each one receives.
import { INDEXING } from "./indexing.js";
import { NETWORKS } from "./networks.js";
import { axesOf, floats, positive, tensor, tf } from "./tf.js";
import { need } from "./unsupported.js";

const table = (names, make) => Object.fromEntries(names.split(" ").map((name) => [name, make(name)]));
const camelCase = (name) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
const unary = (name) => ({ x }) => tf[camelCase(name)](floats(x));
const binary = (name) => ({ a, b }) => tf[camelCase(name)](floats(a), floats(b));
const comparison = (name) => (args) => detached(binary(name)(args));
const scaled = (b, factor) => (factor === 1 ? floats(b) : tf.mul(floats(b), floats(factor)));

const ELEMENTWISE = {
  ...table("neg square sqrt rsqrt reciprocal exp expm1 log log1p erf abs sign floor ceil", unary),
  ...table("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh", unary),
  ...table("mul div pow atan2 maximum minimum", binary),
  ...table("equal not_equal less less_equal greater greater_equal", comparison),
  add: ({ a, b, alpha }) => tf.add(floats(a), scaled(b, alpha)),
  sub: ({ a, b, alpha }) => tf.sub(floats(a), scaled(b, alpha)),
  remainder: binary("mod"),
  bitwise_and: ({ a, b }) => tf.logicalAnd(mask(a), mask(b)),
  bitwise_or: ({ a, b }) => tf.logicalOr(mask(a), mask(b)),
  bitwise_not: ({ x }) => tf.logicalNot(mask(x)),
  log2: ({ x }) => tf.div(tf.log(floats(x)), Math.LN2),
  log10: ({ x }) => tf.div(tf.log(floats(x)), Math.LN10),
  round: ({ x, decimals }) => (decimals === 0 ? tf.round(x) : need(false, "rounding to decimals")),
  scale: ({ x, factor }) => tf.mul(floats(x), floats(factor)),
  add_scaled: ({ a, b, factor }) => tf.add(floats(a), scaled(b, factor)),
  affine: ({ x, mul, add }) => tf.add(scaled(x, mul), floats(add)),
  clip: ({ x, min, max }) => clip(floats(x), min ?? -Infinity, max ?? Infinity),
  where: ({ condition, x, y }) => tf.where(tf.cast(tensor(condition), "bool"), floats(x), floats(y)),
  masked_fill: ({ x, mask, value }) => tf.where(tf.cast(tensor(mask), "bool"), floats(value), x),
  stop_gradient: ({ x }) => detached(tensor(x)),
  cast: ({ x, dtype }) => {
    need(["float32", "int32", "bool"].includes(dtype), `TensorFlow.js has no ${dtype}`);
    return dtype === "float32" ? floats(x) : detached(tf.cast(tensor(x), dtype));
  },
};

const ACTIVATIONS = {
  ...table("relu selu sigmoid", unary),
  logsigmoid: unary("log_sigmoid"),
  leaky_relu: ({ x, negative_slope }) => tf.leakyRelu(x, negative_slope),
  elu: ({ x, alpha }) => (alpha === 1 ? tf.elu(x) : need(false, "its elu has no alpha")),
  softplus: ({ x, beta, threshold }) => {
    need(threshold >= 20, "its softplus has no threshold");
    return tf.div(tf.softplus(tf.mul(x, beta)), beta);
  },
  silu: ({ x }) => tf.mul(x, tf.sigmoid(x)),
  mish: ({ x }) => tf.mul(x, tf.tanh(tf.softplus(x))),
  hardtanh: ({ x, min_val, max_val }) => clip(x, min_val, max_val),
  hardsigmoid: ({ x }) => tf.div(tf.relu6(tf.add(x, 3)), 6),
  hardswish: ({ x }) => tf.mul(x, ACTIVATIONS.hardsigmoid({ x })),
  softmax: ({ x, axis }) => alongLastAxis(tf.softmax, x, axis),
  log_softmax: ({ x, axis }) => alongLastAxis(tf.logSoftmax, x, axis),
};

const reduction = (name) => ({ x, axis, keepdims }) => tf[name](floats(x), axesOf(x, axis), keepdims);

const REDUCTIONS = {
  ...table("sum mean prod max min", reduction),
  logsumexp: reduction("logSumExp"),
  var: ({ x, axis, ddof, keepdims }) => {
    const { variance } = tf.moments(x, axesOf(x, axis), keepdims);
    const count = x.size / variance.size;
    return tf.mul(variance, count / (count - ddof));
  },
  cumsum: ({ x, axis }) => (axis === null ? tf.cumsum(flat(x)) : tf.cumsum(x, positive(axis, x.rank))),
  cumprod: ({ x, axis }) => (axis === null ? tf.cumprod(flat(x)) : tf.cumprod(x, positive(axis, x.rank))),
};

const SHAPES = {
  zeros: ({ shape }) => tf.zeros([shape].flat()),
  ones: ({ shape }) => tf.ones([shape].flat()),
  zeros_like: ({ x }) => tf.zerosLike(x),
  ones_like: ({ x }) => tf.onesLike(x),
  reshape: ({ x, shape, order }) => (order === "C" ? tf.reshape(x, [shape].flat()) : need(false, "column-major order")),
  flatten: ({ x, start_dim, end_dim }) => {
    const [start, end] = [positive(start_dim, x.rank), positive(end_dim, x.rank) + 1];
    return tf.reshape(x, x.shape.toSpliced(start, end - start, tf.util.sizeFromShape(x.shape.slice(start, end))));
  },
  transpose: ({ x, axes }) => {
    need(axes === null || [axes].flat().length === x.rank, "transposing two of several axes");
    return tf.transpose(x, axes === null ? undefined : axesOf(x, axes));
  },
  permute: (args) => SHAPES.transpose(args),
  squeeze: ({ x, axis }) => tf.squeeze(x, axis === null ? undefined : axesOf(x, axis)),
  unsqueeze: ({ x, axis }) => (Array.isArray(axis) ? need(false, "several new axes") : tf.expandDims(x, axis)),
  broadcast_to: ({ x, shape }) => tf.broadcastTo(floats(x), [shape].flat()),
  concat: ({ tensors, axis }) => (axis === null ? tf.concat(tensors.map(flat)) : tf.concat(tensors.map(floats), axis)),
  stack: ({ tensors, axis }) => tf.stack(tensors.map(floats), positive(axis, floats(tensors[0]).rank + 1)),
  split: ({ x, indices_or_sections: cuts, axis }) => {
    const size = x.shape.at(axis);
    const ends = Array.isArray(cuts) && [...cuts.map((cut) => Math.min(positive(cut, size), size)), size];
    return tf.split(x, ends ? ends.map((end, i) => end - (ends[i - 1] ?? 0)) : cuts, positive(axis, x.rank));
  },
  flip: ({ x, axis }) => tf.reverse(x, axesOf(x, axis)),
  tile: ({ x, reps }) => {
    const rank = Math.max(x.rank, [reps].flat().length);
    const padded = (sizes) => [...Array(rank - sizes.length).fill(1), ...sizes];
    return tf.tile(tf.reshape(x, padded(x.shape)), padded([reps].flat()));
  },
  tril: ({ x, k }) => (k === 0 && x.rank > 1 ? tf.linalg.bandPart(x, -1, 0) : need(false, "this triangle")),
  triu: ({ x, k }) => (k === 0 && x.rank > 1 ? tf.linalg.bandPart(x, 0, -1) : need(false, "this triangle")),
  pad: ({ x, pad_width: widths, mode, constant_values: value }) => {
    need(widths.length === x.rank && widths.every(Array.isArray), "padding that is not a pair for each axis");
    if (mode === "constant" && typeof (value ?? 0) === "number") return tf.pad(x, widths, value ?? 0);
    need(mode === "reflect" || mode === "symmetric", `this '${mode}' padding`);
    need(widths.every((pair, axis) => Math.max(...pair) < x.shape[axis]), "mirrored padding as wide as the input");
    return tf.mirrorPad(x, widths, mode);
  },
};

const FUNCTIONS = { ...ELEMENTWISE, ...ACTIVATIONS, ...REDUCTIONS, ...SHAPES, ...INDEXING, ...NETWORKS };

/** Call a function of the table. An argument that is set, but that its entry never reads, makes the case a skip. */
export function call(name, args) {
  need(Object.hasOwn(FUNCTIONS, name), `no function '${name}'`);
  const unread = new Set(Object.keys(args).filter((key) => args[key] !== null && args[key] !== false));
  const result = FUNCTIONS[name](new Proxy(args, { get: (_, key) => (unread.delete(key), args[key]) }));
  need(unread.size === 0, `${name} with '${[...unread].join("', '")}'`);
  return result;
}

/** A copy that the tape has not seen. Without it, a comparison stops the backward pass with an error. */
function detached(x) {
  return tf.tensor(x.dataSync(), x.shape, x.dtype);
}

function flat(x) {
  return tf.reshape(floats(x), [-1]);
}

function mask(x) {
  need(tensor(x).dtype === "bool", "bitwise operators on integers");
  return tensor(x);
}

function clip(x, min, max) {
  const plain = typeof min === "number" && typeof max === "number" && min <= max;
  return plain ? tf.clipByValue(x, min, max) : tf.minimum(tf.maximum(x, floats(min)), floats(max));
}

function alongLastAxis(operator, x, axis) {
  need(typeof axis === "number" && x.rank > 0, "softmax over several axes");
  const [last, chosen] = [x.rank - 1, positive(axis, x.rank)];
  const swap = x.shape.map((_, i) => (i === last ? chosen : i === chosen ? last : i));
  return tf.transpose(operator(tf.transpose(x, swap)), swap);
}
