// TensorFlow.js on its pure JavaScript backend. To audit another backend, import it here and name it below.
import tf from "@tensorflow/tfjs";

tf.enableProdMode(); // Silences its advice to install the native backend.
await tf.setBackend("cpu");

export { tf };

/** Where a function takes a tensor, gaudit may also send a number or a nested list. */
export const tensor = (value) => (value instanceof tf.Tensor ? value : tf.tensor(value));

export const floats = (value) => (value.dtype === "float32" ? value : tf.cast(tensor(value), "float32"));

export const positive = (position, size) => (position < 0 ? position + size : position);

/** One axis, a list of them, or null for all, as a list that counts from the front. */
export const axesOf = (x, axis) => [axis ?? [...x.shape.keys()]].flat().map((each) => positive(each, x.rank));
