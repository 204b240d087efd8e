// Gradients that TensorFlow.js 4.22 gets wrong. `node known_bugs.js` shows each one in plain TensorFlow.js.
// The adapter skips a call that would meet one, and says which, unless it is started with --known-bugs.
import { fileURLToPath } from "node:url";
import { axesOf, positive, tensor, tf } from "./tf.js";

const isBroadcast = (x, other) => x instanceof tf.Tensor && tf.add(x, tensor(other)).size > x.size;
const isPadded = ({ padding }) => [padding].flat().some((size) => size > 0);
const batchOf = (x) => tensor(x).shape.slice(0, -2).join();

function hasTie(reduce, { x, axis }) {
  const extreme = reduce(x, axesOf(x, axis), true);
  return tf.sum(tf.equal(x, extreme)).arraySync() > extreme.size;
}

/** `meets` says for each function which arguments meet the bug. `right` is the gradient of `sum(f(x))` at `x`. */
export const KNOWN_BUGS = [
  {
    bug: "cumsum transposes its gradient unless it runs along the last axis",
    meets: { cumsum: ({ x, axis }) => axis !== null && positive(axis, x.rank) < x.rank - 1 },
    f: (x) => tf.cumsum(x, 0),
    x: [[1, 2], [3, 4]],
    right: [[2, 2], [1, 1]],
  },
  {
    bug: "max and min give the whole gradient to every tied element",
    meets: { max: (args) => hasTie(tf.max, args), min: (args) => hasTie(tf.min, args) },
    f: (x) => tf.max(x),
    x: [3, 3],
    right: [0.5, 0.5], // Or any two shares that add up to 1.
  },
  {
    bug: "mirrorPad drops the gradient of the mirrored copies",
    meets: { pad: ({ mode }) => mode === "reflect" || mode === "symmetric" },
    f: (x) => tf.mirrorPad(x, [[1, 1]], "reflect"),
    x: [1, 2, 3],
    right: [1, 3, 1],
  },
  {
    bug: "avgPool leaves the padding out of its divisor, but its gradient counts it",
    meets: { avg_pool1d: isPadded, avg_pool2d: isPadded },
    f: (x) => tf.avgPool(tf.reshape(x, [1, 2, 1]), [1, 2], 1, "same"),
    x: [1, 2],
    right: [0.5, 1.5],
  },
  {
    bug: "pow has a NaN gradient where base and exponent are both 0",
    meets: { pow: ({ a, b }) => tf.any(tf.logicalAnd(tf.equal(a, 0), tf.equal(b, 0))).arraySync() },
    f: (x) => tf.pow(x, 0),
    x: [0, 2],
    right: [0, 0],
  },
  {
    bug: "matMul does not sum the gradient of a broadcast operand over the batch",
    meets: { matmul: ({ a, b }) => batchOf(a) !== batchOf(b), linear: ({ x }) => x.rank > 2 },
    f: (x) => tf.matMul(tf.ones([2, 1, 1]), x),
    x: [[5]],
    right: [[2]],
  },
  {
    bug: "maximum and minimum do not sum the gradient of a broadcast operand",
    meets: {
      maximum: ({ a, b }) => isBroadcast(a, b) || isBroadcast(b, a),
      minimum: ({ a, b }) => isBroadcast(a, b) || isBroadcast(b, a),
      clip: ({ x, min, max }) => [min ?? 0, max ?? 0].some((end) => isBroadcast(end, x) || isBroadcast(x, end)),
    },
    f: (x) => tf.maximum(x, [1, 2]),
    x: [5],
    right: [2],
  },
  {
    bug: "bandPart cannot differentiate a single matrix",
    meets: { tril: ({ x }) => x.rank === 2, triu: ({ x }) => x.rank === 2 },
    f: (x) => tf.linalg.bandPart(x, -1, 0),
    x: [[1, 2], [3, 4]],
    right: [[1, 0], [1, 1]],
  },
  {
    bug: "resizeBilinear swaps the height and width of its gradient",
    meets: { interpolate: ({ x }) => x.shape.at(-1) !== x.shape.at(-2) },
    f: (x) => tf.image.resizeBilinear(tf.reshape(x, [1, 2, 1]), [1, 2]),
    x: [1, 2],
    right: [1, 1],
  },
  {
    bug: "the gradient of resizeBilinear ignores halfPixelCenters",
    meets: { interpolate: ({ align_corners }) => !align_corners },
    f: (x) => tf.image.resizeBilinear(tf.reshape(x, [2, 2, 1]), [1, 1], false, true),
    x: [1, 2, 3, 4],
    right: [0.25, 0.25, 0.25, 0.25],
  },
];

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  for (const { bug, f, x, right } of KNOWN_BUGS) {
    let found;
    try {
      found = tf.grad((input) => tf.sum(f(input)))(tf.tensor(x)).arraySync();
    } catch (error) {
      found = error.message;
    }
    console.log(JSON.stringify({ bug, right, found }, (_, value) => (Number.isNaN(value) ? "nan" : value)));
  }
}
