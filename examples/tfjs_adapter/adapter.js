// Runs gaudit's requests on TensorFlow.js: one line of JSON in, one line out.
import { createInterface } from "node:readline";
import { call } from "./functions.js";
import { KNOWN_BUGS } from "./known_bugs.js";
import { tf } from "./tf.js";
import { need, Unsupported } from "./unsupported.js";

const RUNS_KNOWN_BUGS = process.argv.includes("--known-bugs");
const NON_FINITE = { nan: NaN, inf: Infinity, "-inf": -Infinity };

function decodeTensor({ dtype, shape, data }) {
  const isInteger = dtype.includes("int");
  need(isInteger || dtype === "float32" || dtype === "bool", `TensorFlow.js has no ${dtype}`);
  const values = data.map((value) => NON_FINITE[value] ?? value);
  return tf.tensor(values, shape, isInteger ? "int32" : dtype);
}

// JSON.stringify would write null for a number that is not finite.
function encodeTensor(tensor) {
  const spell = (value) => (Number.isNaN(value) ? "nan" : value > 0 ? "inf" : "-inf");
  const data = Array.from(tensor.dataSync(), (value) => (Number.isFinite(value) ? value : spell(value)));
  return { dtype: tensor.dtype, shape: tensor.shape, data };
}

function decodeArgument(value, tensors) {
  if (Array.isArray(value)) return value.map((item) => decodeArgument(item, tensors));
  if (value?.ref !== undefined) return tensors.get(value.ref);
  return typeof value === "string" ? (NON_FINITE[value] ?? value) : value;
}

function runGraph(request, inputs) {
  const tensors = new Map(inputs);
  for (const step of request.graph) {
    const entries = Object.entries(step.args).map(([name, value]) => [name, decodeArgument(value, tensors)]);
    const args = Object.fromEntries(entries);
    const known = !RUNS_KNOWN_BUGS && KNOWN_BUGS.find(({ meets }) => meets[step.function]?.(args));
    need(!known, `a known bug: ${known?.bug}`);
    const results = [call(step.function, args)].flat();
    step.results.forEach((name, position) => tensors.set(name, results[position]));
  }
  return request.outputs.map((name) => tensors.get(name));
}

function answer(request) {
  need(request.graph, "this adapter runs only cases that have a graph");
  need(request.threads === undefined, "this backend cannot set its number of threads");
  const given = Object.entries(request.inputs).filter(([, tensor]) => tensor !== null);
  const inputs = new Map(given.map(([name, tensor]) => [name, decodeTensor(tensor)]));
  const upstreams = [request.upstream].flat();
  let output;

  // The gradient of this sum is the vector-Jacobian product, for any number of outputs.
  function weightedSum() {
    const outputs = runGraph(request, inputs);
    output = outputs.length === 1 ? encodeTensor(outputs[0]) : outputs.map(encodeTensor);
    const terms = upstreams.map((upstream, i) => (upstream ? tf.sum(tf.mul(outputs[i], decodeTensor(upstream))) : 0));
    return terms.reduce((total, term) => tf.add(total, term), tf.scalar(0));
  }

  if (request.upstream === null || request.wrt.length === 0) {
    weightedSum();
    return { output, grad: {} };
  }
  // Unlike tf.grads, this allows an input that receives no gradient.
  const sources = request.wrt.map((name) => inputs.get(name));
  const { grads } = tf.engine().gradients(weightedSum, sources, undefined, true);
  const named = request.wrt.map((name, i) => [name, grads[i] ? encodeTensor(grads[i]) : null]);
  return { output, grad: Object.fromEntries(named) };
}

// TensorFlow.js says that it lacks a gradient only by the words of an ordinary error.
const LACKING = /gradient function not found|not (yet )?(supported|implemented)/i;

for await (const line of createInterface({ input: process.stdin })) {
  const request = JSON.parse(line);
  let reply;
  try {
    reply = tf.tidy(() => answer(request));
  } catch (error) {
    const lacking = error instanceof Unsupported || LACKING.test(error.message);
    reply = { [lacking ? "unsupported" : "error"]: error.message };
  }
  process.stdout.write(JSON.stringify({ id: request.id, ...reply }) + "\n");
}
