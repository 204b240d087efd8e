//! Convolution, pooling, resampling, normalization and attention. burn always takes a batch axis.

use crate::backend::Args;
use crate::value::{Value, fixed};
use burn::module::Param;
use burn::nn::{GroupNorm, RmsNorm};
use burn::tensor::ops::{
    AttentionModuleOptions, AvgPoolOptions, ConvOptions, ConvTransposeOptions, GridSampleOptions,
    GridSamplePaddingMode, InterpolateMode, InterpolateOptions, MaxPoolOptions,
};
use burn::tensor::{Tensor, module};
use gaudit_protocol::{Answer, Kind, need};

pub fn call(function: &str, args: &Args) -> Answer<Option<Value>> {
    macro_rules! convolve {
        ($function:ident, $options:expr) => {
            module::$function(fixed(args, "x")?, fixed(args, "weight")?, args.optional("bias", fixed)?, $options).into()
        };
    }
    Ok(Some(match function {
        "conv1d" => convolve!(conv1d, convolution::<1>(args)?),
        "conv2d" => convolve!(conv2d, convolution::<2>(args)?),
        "conv3d" => convolve!(conv3d, convolution::<3>(args)?),
        "conv_transpose1d" => convolve!(conv_transpose1d, transposed(args)?),
        "conv_transpose2d" => convolve!(conv_transpose2d, transposed(args)?),
        "conv_transpose3d" => convolve!(conv_transpose3d, transposed(args)?),
        "max_pool1d" => module::max_pool1d(fixed(args, "x")?, max_pool(args)?).into(),
        "max_pool2d" => module::max_pool2d(fixed(args, "x")?, max_pool(args)?).into(),
        "avg_pool1d" => module::avg_pool1d(fixed(args, "x")?, avg_pool(args)?).into(),
        "avg_pool2d" => module::avg_pool2d(fixed(args, "x")?, avg_pool(args)?).into(),
        "adaptive_avg_pool1d" => {
            module::adaptive_avg_pool1d(fixed(args, "x")?, args.per_axis::<1>("output_size")?[0]).into()
        }
        "adaptive_avg_pool2d" => module::adaptive_avg_pool2d(fixed(args, "x")?, args.per_axis("output_size")?).into(),
        "adaptive_avg_pool3d" => module::adaptive_avg_pool3d(fixed(args, "x")?, args.per_axis("output_size")?).into(),
        "interpolate" => interpolate(args)?.into(),
        "grid_sample" => grid_sample(args)?.into(),
        "layer_norm" | "rms_norm" => last_axis_norm(function, args)?,
        "group_norm" | "batch_norm" => channel_norm(function, args)?,
        "scaled_dot_product_attention" => attention(args)?,
        _ => return Ok(None),
    }))
}

fn convolution<const N: usize>(args: &Args) -> Answer<ConvOptions<N>> {
    let dilation: [usize; N] = args.per_axis("dilation")?;
    let padding = match args.text("padding") {
        Ok("valid") => [(0, 0); N],
        Ok(_same) => {
            let kernel = args.tensor("weight")?.shape;
            let totals: [usize; N] = std::array::from_fn(|axis| dilation[axis] * (kernel[axis + 2] - 1));
            totals.map(|total| (total / 2, total.div_ceil(2)))
        }
        Err(_) => args.per_axis("padding")?.map(|width| (width, width)),
    };
    Ok(ConvOptions::new_with_padding(args.per_axis("stride")?, padding, dilation, args.size("groups")?))
}

fn transposed<const N: usize>(args: &Args) -> Answer<ConvTransposeOptions<N>> {
    let each = |name| args.per_axis(name);
    let groups = args.size("groups")?;
    Ok(ConvTransposeOptions::new(each("stride")?, each("padding")?, each("output_padding")?, each("dilation")?, groups))
}

fn max_pool<const N: usize>(args: &Args) -> Answer<MaxPoolOptions<N>> {
    let window = args.per_axis("kernel_size")?;
    Ok(MaxPoolOptions::new(window)
        .with_stride(args.optional("stride", Args::per_axis)?.unwrap_or(window))
        .with_padding(args.per_axis("padding")?)
        .with_dilation(args.per_axis("dilation")?)
        .with_ceil_mode(args.flag("ceil_mode")?))
}

fn avg_pool<const N: usize>(args: &Args) -> Answer<AvgPoolOptions<N>> {
    let window = args.per_axis("kernel_size")?;
    Ok(AvgPoolOptions::new(window)
        .with_stride(args.optional("stride", Args::per_axis)?.unwrap_or(window))
        .with_padding(args.per_axis("padding")?)
        .with_count_include_pad(args.flag("count_include_pad")?)
        .with_ceil_mode(args.flag("ceil_mode")?))
}

fn sampling(args: &Args) -> Answer<(InterpolateMode, bool)> {
    let mode = match args.text("mode")? {
        "nearest" => InterpolateMode::Nearest,
        "nearest-exact" => InterpolateMode::NearestExact,
        "bilinear" => InterpolateMode::Bilinear,
        "bicubic" => InterpolateMode::Bicubic,
        _ => return args.refuse("mode"),
    };
    Ok((mode, args.optional("align_corners", Args::flag)?.unwrap_or(false)))
}

fn interpolate(args: &Args) -> Answer<Tensor<4>> {
    let (mode, align_corners) = sampling(args)?;
    let options = InterpolateOptions::new(mode).with_align_corners(align_corners);
    // burn turns a factor into a size, and samples by that size. So only a whole factor means what PyTorch's does.
    let options = match args.optional("scale_factor", Args::number)? {
        Some(factor) if factor.fract() == 0.0 => options.with_scale_factor([factor as f32; 2]),
        Some(_) => return args.refuse("scale_factor"),
        None => options.with_output_size(args.per_axis("size")?),
    };
    Ok(module::interpolate(fixed(args, "x")?, options))
}

fn grid_sample(args: &Args) -> Answer<Tensor<4>> {
    let (mode, align_corners) = sampling(args)?;
    let padding_mode = match args.text("padding_mode")? {
        "zeros" => GridSamplePaddingMode::Zeros,
        "border" => GridSamplePaddingMode::Border,
        _ => GridSamplePaddingMode::Reflection,
    };
    let options = GridSampleOptions { mode, padding_mode, align_corners };
    Ok(fixed::<4>(args, "x")?.grid_sample_2d(fixed(args, "grid")?, options))
}

fn last_axis_norm(function: &str, args: &Args) -> Answer<Value> {
    need(args.sizes("normalized_shape")?.len() == 1, "a norm over several axes")?;
    let (x, epsilon) = (args.tensor("x")?, args.optional("eps", Args::number)?.unwrap_or(f32::EPSILON.into()));
    Ok(with_floats!(|x| {
        let gamma = or_full(args, "weight", 1.0, &x, D - 1)?;
        match function {
            "layer_norm" => module::layer_norm(x, gamma, args.optional("bias", fixed)?, epsilon),
            _ => RmsNorm { gamma: parameter(gamma), epsilon }.forward(x),
        }
    }))
}

fn channel_norm(function: &str, args: &Args) -> Answer<Value> {
    let (x, epsilon) = (args.tensor("x")?, args.number("eps")?);
    let num_channels = x.shape[1];
    Ok(with_floats!(|x| {
        let vector = |name, fill| or_full(args, name, fill, &x, 1);
        let (gamma, beta) = (vector("weight", 1.0)?, vector("bias", 0.0)?);
        if function == "group_norm" {
            let (gamma, beta, num_groups) = (Some(parameter(gamma)), Some(parameter(beta)), args.size("num_groups")?);
            GroupNorm { gamma, beta, num_groups, num_channels, epsilon, affine: true }.forward(x)
        } else {
            let (mean, variance) = (vector("running_mean", 0.0)?, vector("running_var", 1.0)?);
            match args.flag("training")? {
                true => module::batch_norm_train(x, gamma, beta, epsilon).output,
                false => module::batch_norm(x, gamma, beta, mean, variance, epsilon),
            }
        }
    }))
}

fn attention(args: &Args) -> Answer<Value> {
    let (query, key, value) = (args.tensor("query")?, args.tensor("key")?, args.tensor("value")?);
    need(query.rank() <= 4, "attention over more than four axes")?;
    let shape = [&query.shape[..query.rank() - 1], &value.shape[value.rank() - 1..]].concat();
    let (query, key, value) = (query.with_rank(4)?, key.with_rank(4)?, value.with_rank(4)?);
    need(query.shape[..2] == key.shape[..2] && key.shape[..2] == value.shape[..2], "heads that are shared")?;

    let options = AttentionModuleOptions {
        scale: args.optional("scale", Args::number)?,
        softcap: None,
        is_causal: args.flag("is_causal")?,
    };
    // burn aligns a causal mask with the last key, and PyTorch with the first.
    need(!options.is_causal || query.shape[2] == key.shape[2], "a causal mask that is not square")?;
    let scores = [&query.shape[..3], &key.shape[2..3]].concat();
    let (mask, bias) = match args.optional("attn_mask", Args::tensor)? {
        Some(mask) if mask.kind == Kind::Bool => (Some(!mask.expand(&scores)?.mask()), None),
        Some(bias) => (None, Some(bias.expand(&scores)?.float())),
        None => (None, None),
    };
    Value::from(module::attention(query.float(), key.float(), value.float(), mask, bias, options)).reshape(&shape)
}

/// A vector along an axis of `x` that burn always needs, and that the call may leave out.
fn or_full<const D: usize>(args: &Args, name: &str, fill: f32, x: &Tensor<D>, axis: usize) -> Answer<Tensor<1>> {
    Ok(args.optional(name, fixed)?.unwrap_or_else(|| Tensor::full([x.dims()[axis]], fill, &x.device())))
}

/// Unlike `Param::from_tensor`, this keeps the tensor's place in the graph.
fn parameter(tensor: Tensor<1>) -> Param<Tensor<1>> {
    Param::initialized(Default::default(), tensor)
}
