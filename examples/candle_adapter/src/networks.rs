//! Layers and losses. candle takes one stride, padding and dilation for all axes, and always a batch axis.

use crate::backend::{Args, float, indices};
use candle_core::{D, DType, Device, Tensor};
use candle_nn::{BatchNorm, GroupNorm, Linear, loss, ops};
use gaudit_protocol::{Answer, lacks, need};

pub fn call(function: &str, args: &Args) -> Answer<Option<Tensor>> {
    let (x, target) = (|| float(args, "x"), || float(args, "target"));
    let result = match function {
        "linear" if x()?.rank() > 1 => {
            x()?.apply(&Linear::new(float(args, "weight")?, args.optional("bias", float)?))?
        }
        "conv1d" | "conv_transpose1d" => convolve(function, &batched(args, 3)?, args)?,
        "conv2d" | "conv_transpose2d" => convolve(function, &batched(args, 4)?, args)?,
        "max_pool2d" | "avg_pool2d" => pool(function, &batched(args, 4)?, args)?,
        "interpolate" => interpolate(&x()?, args)?,
        "layer_norm" => {
            let (x, weight, eps) = last_axis_norm(args)?;
            ops::layer_norm_slow(&x, &weight, &or_full(args, "bias", 0.0, weight.dim(0)?)?, eps)?
        }
        "rms_norm" => last_axis_norm(args).and_then(|(x, weight, eps)| Ok(ops::rms_norm_slow(&x, &weight, eps)?))?,
        "group_norm" => {
            need(x()?.rank() > 2, "group_norm of a matrix")?;
            let channels = x()?.dim(1)?;
            let (weight, bias) = (or_full(args, "weight", 1.0, channels)?, or_full(args, "bias", 0.0, channels)?);
            x()?.apply(&GroupNorm::new(weight, bias, channels, args.size("num_groups")?, args.number("eps")?)?)?
        }
        "batch_norm" => batch_norm(&x()?, args)?,
        "mse_loss" => loss::mse(&x()?, &like(&x()?, target()?)?)?,
        "huber_loss" => loss::huber(&x()?, &like(&x()?, target()?)?, args.number("delta")?)?,
        "binary_cross_entropy_with_logits" => loss::binary_cross_entropy_with_logit(&x()?, &target()?)?,
        "nll_loss" => loss::nll(&x()?, &labels(args)?)?,
        "cross_entropy" => loss::cross_entropy(&x()?, &labels(args)?)?,
        _ => return Ok(None),
    };
    Ok(Some(result))
}

/// The fused kernels. `LayerNorm` and `RmsNorm` call them for every contiguous input.
pub fn call_fused(function: &str, args: &Args) -> Answer<Option<Tensor>> {
    let result = match function {
        "softmax" => {
            let x = float(args, "x")?;
            need(args.axis("axis", x.rank())? + 1 == x.rank(), "a fused softmax along another axis than the last")?;
            ops::softmax_last_dim(&x)?
        }
        "layer_norm" => {
            let (x, weight, eps) = last_axis_norm(args)?;
            ops::layer_norm(&x, &weight, &or_full(args, "bias", 0.0, weight.dim(0)?)?, eps)?
        }
        "rms_norm" => last_axis_norm(args).and_then(|(x, weight, eps)| Ok(ops::rms_norm(&x, &weight, eps)?))?,
        _ => return Ok(None),
    };
    Ok(Some(result))
}

fn convolve(function: &str, x: &Tensor, args: &Args) -> Answer<Tensor> {
    let (weight, groups) = (float(args, "weight")?, args.size("groups")?);
    let (padding, stride, dilation) = (uniform(args, "padding")?, uniform(args, "stride")?, uniform(args, "dilation")?);
    let extra = || uniform(args, "output_padding");
    let y = match function {
        "conv1d" => x.conv1d(&weight, padding, stride, dilation, groups)?,
        "conv2d" => x.conv2d(&weight, padding, stride, dilation, groups)?,
        "conv_transpose1d" => x.conv_transpose1d(&weight, padding, extra()?, stride, dilation, groups)?,
        _ if groups == 1 => x.conv_transpose2d(&weight, padding, extra()?, stride, dilation)?,
        _ => return args.refuse("groups"),
    };
    Ok(match args.optional("bias", float)? {
        Some(bias) => y.broadcast_add(&bias.reshape([vec![bias.dim(0)?], vec![1; y.rank() - 2]].concat())?)?,
        None => y,
    })
}

fn pool(function: &str, x: &Tensor, args: &Args) -> Answer<Tensor> {
    let window: [usize; 2] = args.per_axis("kernel_size")?;
    let stride = args.optional("stride", Args::per_axis)?.unwrap_or(window);
    let (window, stride) = ((window[0], window[1]), (stride[0], stride[1]));
    Ok(match function {
        "max_pool2d" => x.max_pool2d_with_stride(window, stride)?,
        _ => x.avg_pool2d_with_stride(window, stride)?,
    })
}

fn interpolate(x: &Tensor, args: &Args) -> Answer<Tensor> {
    let size = match args.optional("scale_factor", Args::number)? {
        Some(factor) if factor.fract() == 0.0 => x.dims()[2..].iter().map(|size| size * factor as usize).collect(),
        Some(_) => return args.refuse("scale_factor"),
        None => args.sizes("size")?,
    };
    let (height, width) = (size[0], size[size.len() - 1]);
    Ok(match (args.text("mode")?, x.rank()) {
        ("nearest", 3) => x.upsample_nearest1d(width)?,
        ("nearest", 4) => x.upsample_nearest2d(height, width)?,
        ("bilinear", 4) => x.upsample_bilinear2d(height, width, *args.value("align_corners") == true)?,
        _ => return args.refuse("mode"),
    })
}

fn batch_norm(x: &Tensor, args: &Args) -> Answer<Tensor> {
    let channels = x.dim(1)?;
    let vector = |name, fill| or_full(args, name, fill, channels);
    let (mean, variance) = (vector("running_mean", 0.0)?, vector("running_var", 1.0)?);
    need(!mean.track_op() && !variance.track_op(), "gradients of the running statistics")?;
    let (weight, bias) = (vector("weight", 1.0)?, vector("bias", 0.0)?);
    let layer = BatchNorm::new(channels, mean, variance, weight, bias, args.number("eps")?)?;
    Ok(x.apply_t(&layer, args.flag("training")?)?)
}

/// The input, the weight and `eps` of a norm over the last axis.
fn last_axis_norm(args: &Args) -> Answer<(Tensor, Tensor, f32)> {
    need(args.sizes("normalized_shape")?.len() == 1, "a norm over several axes")?;
    let x = float(args, "x")?;
    let weight = or_full(args, "weight", 1.0, x.dim(D::Minus1)?)?;
    Ok((x, weight, args.optional("eps", Args::number)?.map_or(f32::EPSILON, |eps| eps as f32)))
}

/// A vector that candle always needs, and that the call may leave out.
fn or_full(args: &Args, name: &str, fill: f32, size: usize) -> Answer<Tensor> {
    args.optional(name, float)?.map_or_else(|| Ok(Tensor::new(vec![fill; size], &Device::Cpu)?), Ok)
}

fn batched(args: &Args, rank: usize) -> Answer<Tensor> {
    let x = float(args, "x")?;
    if x.rank() == rank { Ok(x) } else { lacks("an input with no batch axis") }
}

fn uniform(args: &Args, name: &str) -> Answer<usize> {
    let sizes = args.sizes(name)?;
    if sizes.iter().all(|&size| size == sizes[0]) { Ok(sizes[0]) } else { args.refuse(name) }
}

fn like(x: &Tensor, target: Tensor) -> Answer<Tensor> {
    if x.dims() == target.dims() { Ok(target) } else { lacks("a target that broadcasts") }
}

fn labels(args: &Args) -> Answer<Tensor> {
    need(args.tensor("target")?.dtype() == DType::I64, "soft targets")?;
    need(args.tensor("x")?.rank() == 2, "scores that are not a matrix")?;
    indices(args, "target")
}
