// Indexing and gathering.
import { floats, positive, tensor, tf } from "./tf.js";
import { need } from "./unsupported.js";

export const INDEXING = {
  getitem,
  index_select: ({ x, axis, index }) => take(x, tf.reshape(tensor(index), [-1]), positive(axis, x.rank)),
  gather_rows: ({ table, ids }) => take(table, ids, 0),
  embedding: ({ ids, table, norm_type }) => take(table, ids, 0), // `norm_type` matters only with `max_norm`.
  // As a product, since unsortedSegmentSum takes many seconds for a few thousand rows on this backend.
  index_add_rows: ({ dst, ids, src }) => {
    const rows = dst.shape[0];
    need(dst.rank === 2 && rows > 1, "adding rows to anything but a matrix of several");
    return tf.add(dst, tf.matMul(floats(tf.oneHot(indices(ids, rows), rows)), src, true));
  },
};

function indices(values, size) {
  const given = tensor(values);
  need(given.dtype !== "bool", "indexing with a mask");
  return tf.tensor(Array.from(given.dataSync(), (value) => positive(value, size)), given.shape, "int32");
}

function take(x, values, axis) {
  const index = indices(values, x.shape[axis]);
  return tf.reshape(tf.gather(x, tf.reshape(index, [-1]), axis), x.shape.toSpliced(axis, 1, ...index.shape));
}

/** One axis at a time, which is NumPy's meaning as long as an array has no other index beside it. */
function getitem({ x, key }) {
  const isArray = (entry) => Array.isArray(entry) || entry instanceof tf.Tensor;
  const picks = key.filter((entry) => isArray(entry) || typeof entry === "number");
  need(picks.length === 1 || !picks.some(isArray), "several indices that broadcast together");
  let [result, axis] = [tensor(x), 0];
  const spanned = result.rank - key.filter((entry) => entry !== null && !entry.ellipsis).length;
  for (const entry of key) {
    const rank = result.rank;
    if (entry === null) {
      result = tf.expandDims(result, axis++);
    } else if (entry.ellipsis) {
      axis += spanned;
    } else {
      result = picks.includes(entry) ? take(result, entry, axis) : slice(result, entry.slice, axis);
      axis += 1 + result.rank - rank;
    }
  }
  return result;
}

function slice(x, [start, stop, step], axis) {
  need((step ?? 1) === 1, "slices with a step, since stridedSlice has no gradient");
  const size = x.shape[axis];
  const [from, to] = [start ?? 0, stop ?? size].map((end) => Math.min(Math.max(positive(end, size), 0), size));
  return tf.slice(x, x.shape.map(() => 0).with(axis, from), x.shape.with(axis, Math.max(to - from, 0)));
}
