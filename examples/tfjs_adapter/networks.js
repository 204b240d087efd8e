// Matrix products, layers and losses. gaudit puts channels second, and TensorFlow.js puts them last.
import { floats, tensor, tf } from "./tf.js";
import { need } from "./unsupported.js";

export const NETWORKS = {
  matmul: ({ a, b }) => matmul(floats(a), floats(b)),
  outer: ({ a, b }) => tf.outerProduct(tf.reshape(a, [-1]), tf.reshape(b, [-1])),
  linear: ({ x, weight, bias }) => tf.add(matmul(x, tf.transpose(weight)), bias ?? 0),

  conv1d: (args) => convolve(1, args),
  conv2d: (args) => convolve(2, args),
  max_pool1d: (args) => maxPool(1, args),
  max_pool2d: (args) => maxPool(2, args),
  avg_pool1d: (args) => averagePool(1, args),
  avg_pool2d: (args) => averagePool(2, args),
  interpolate: ({ x, size, mode, align_corners }) => {
    need(size !== null && x.rank === 4 && mode === "bilinear", "interpolation other than bilinear to a size");
    return onImages(2, x, (images) => tf.image.resizeBilinear(images, pair(2, size), !!align_corners, !align_corners));
  },

  layer_norm: ({ x, normalized_shape, weight, bias, eps }) => {
    const axes = [...x.shape.keys()].slice(-[normalized_shape].flat().length);
    const { mean, variance } = tf.moments(x, axes, true);
    return tf.add(tf.mul(tf.mul(tf.sub(x, mean), tf.rsqrt(tf.add(variance, eps))), weight ?? 1), bias ?? 0);
  },

  batch_norm: ({ x, running_mean, running_var, weight, bias, momentum, eps }) => {
    need(running_mean && x.rank === 4, "batch_norm other than of images with running statistics");
    const [offset, scale] = [bias ?? undefined, weight ?? undefined]; // `momentum` matters only in training.
    return onImages(2, x, (images) => tf.batchNorm(images, running_mean, running_var, offset, scale, eps));
  },

  cross_entropy: (args) => {
    const { x, target, ignore_index, label_smoothing } = args;
    const classes = tensor(target).dataSync();
    need(x.rank === 2 && tensor(target).rank === 1, "targets other than one class for each row");
    need(!classes.includes(ignore_index), "ignored targets");
    const oneHot = tf.oneHot(Array.from(classes), x.shape[1]);
    return loss(args, tf.losses.softmaxCrossEntropy, floats(oneHot), label_smoothing);
  },
  mse_loss: (args) => loss(args, tf.losses.meanSquaredError, args.target),
  l1_loss: (args) => loss(args, tf.losses.absoluteDifference, args.target),
  huber_loss: (args) => loss(args, tf.losses.huberLoss, args.target, args.delta),
  binary_cross_entropy_with_logits: (args) => loss(args, tf.losses.sigmoidCrossEntropy, args.target, 0),
};

function matmul(a, b) {
  const product = tf.matMul(a.rank === 1 ? tf.expandDims(a, 0) : a, b.rank === 1 ? tf.expandDims(b, 1) : b);
  const added = [...(a.rank === 1 ? [product.rank - 2] : []), ...(b.rank === 1 ? [product.rank - 1] : [])];
  return added.length ? tf.squeeze(product, added) : product;
}

/** A setting for height and width. One spatial axis becomes an image of height 1. */
function pair(spatial, setting, forHeight = 1) {
  const sizes = [setting].flat();
  return spatial === 1 ? [forHeight, sizes[0]] : [sizes[0], sizes.at(-1)];
}

function explicit(spatial, padding) {
  if (typeof padding === "string") return padding;
  return [[0, 0], ...pair(spatial, padding, 0).map((size) => [size, size]), [0, 0]];
}

function onImages(spatial, x, operator) {
  need(x.rank === spatial + 2, "an input with no batch axis");
  const images = tf.transpose(spatial === 1 ? tf.expandDims(x, 2) : x, [0, 2, 3, 1]);
  const result = tf.transpose(operator(images), [0, 3, 1, 2]);
  return spatial === 1 ? tf.squeeze(result, [2]) : result;
}

function convolve(spatial, { x, weight, bias, stride, padding, dilation, groups }) {
  need(groups === 1, "grouped convolution");
  need([dilation].flat().every((size) => size === 1), "the gradient of a dilated convolution");
  const filter = tf.transpose(spatial === 1 ? tf.expandDims(weight, 2) : weight, [2, 3, 1, 0]);
  return onImages(spatial, x, (images) =>
    tf.add(tf.conv2d(images, filter, pair(spatial, stride), explicit(spatial, padding)), bias ?? 0),
  );
}

function pool(operator, spatial, { x, kernel_size, stride, padding }) {
  const [window, step] = [pair(spatial, kernel_size), pair(spatial, stride ?? kernel_size)];
  return onImages(spatial, x, (images) => operator(images, window, step, explicit(spatial, padding)));
}

function maxPool(spatial, args) {
  need([args.dilation].flat().every((size) => size === 1), "dilated pooling");
  return pool(tf.maxPool, spatial, args);
}

function averagePool(spatial, args) {
  const isPadded = [args.padding].flat().some((size) => size > 0);
  need(!(args.count_include_pad && isPadded), "an average that counts the padding");
  return pool(tf.avgPool, spatial, args);
}

function loss({ x, reduction, size_average, reduce }, operator, target, ...settings) {
  need(size_average == null && reduce == null, "the arguments size_average and reduce");
  need(tf.util.arraysEqual(x.shape, floats(target).shape), "a target of another shape");
  const losses = operator(floats(target), x, undefined, ...settings, tf.Reduction.NONE);
  return reduction === "none" ? losses : tf[reduction](losses);
}
