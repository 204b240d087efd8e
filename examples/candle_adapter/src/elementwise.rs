//! Arithmetic, comparisons and activations.

use crate::backend::{Args, dtype, float};
use candle_core::{DType, Device, Tensor};
use candle_nn::ops;
use gaudit_protocol::{Answer, need, shapes};

const SELU_ALPHA: f32 = 1.673_263_2;
const SELU_SCALE: f32 = 1.050_701;

pub fn call(function: &str, args: &Args) -> Answer<Option<Tensor>> {
    let x = || float(args, "x");
    let binary = |apply: fn(&Tensor, &Tensor) -> candle_core::Result<Tensor>| -> Answer<_> {
        Ok(apply(&float(args, "a")?, &float(args, "b")?))
    };
    // Where one side is a number, candle's users write `x + 2.0`, which is `affine`.
    let number = |name| args.number(name).ok();
    let result = match function {
        "add" | "sub" | "mul" | "div" | "pow" => {
            let is_float = |name| {
                Ok::<_, gaudit_protocol::Refusal>(args.tensor(name)?.dtype().is_float() && number(name).is_none())
            };
            need(is_float("a")? || is_float("b")?, "arithmetic with no floating-point tensor")?;
            match (function, number("a"), number("b")) {
                ("add", _, Some(b)) => float(args, "a")? + b,
                ("sub", _, Some(b)) => float(args, "a")? - b,
                ("mul", _, Some(b)) => float(args, "a")? * b,
                ("div", _, Some(b)) => float(args, "a")? / b,
                ("pow", _, Some(b)) => float(args, "a")?.powf(b),
                ("add", Some(a), _) => a + float(args, "b")?,
                ("sub", Some(a), _) => a - float(args, "b")?,
                ("mul", Some(a), _) => a * float(args, "b")?,
                ("div", Some(a), _) => a / float(args, "b")?,
                ("add", ..) => binary(Tensor::broadcast_add)?,
                ("sub", ..) => binary(Tensor::broadcast_sub)?,
                ("mul", ..) => binary(Tensor::broadcast_mul)?,
                ("div", ..) => binary(Tensor::broadcast_div)?,
                _ => binary(Tensor::broadcast_pow)?,
            }
        }
        "maximum" => binary(Tensor::broadcast_maximum)?,
        "minimum" => binary(Tensor::broadcast_minimum)?,
        "equal" => binary(Tensor::broadcast_eq)?,
        "not_equal" => binary(Tensor::broadcast_ne)?,
        "less" => binary(Tensor::broadcast_lt)?,
        "less_equal" => binary(Tensor::broadcast_le)?,
        "greater" => binary(Tensor::broadcast_gt)?,
        "greater_equal" => binary(Tensor::broadcast_ge)?,
        "scale" => x()? * args.number("factor")?,
        "affine" => x()?.affine(args.number("mul")?, args.number("add")?),
        "add_scaled" => float(args, "a")? + (float(args, "b")? * args.number("factor")?),
        "neg" => x()?.neg(),
        "square" => x()?.sqr(),
        "sqrt" => x()?.sqrt(),
        "reciprocal" => x()?.recip(),
        "exp" => x()?.exp(),
        "log" => x()?.log(),
        "sin" => x()?.sin(),
        "cos" => x()?.cos(),
        "tanh" => x()?.tanh(),
        "erf" => x()?.erf(),
        "abs" => x()?.abs(),
        "sign" => x()?.sign(),
        "floor" => x()?.floor(),
        "ceil" => x()?.ceil(),
        "stop_gradient" => Ok(args.tensor("x")?.detach()),
        "cast" => match dtype(args.kind("dtype")?)? {
            DType::U8 => x()?.ne(0.0),
            dtype => args.tensor("x")?.to_dtype(dtype),
        },
        "zeros" => Tensor::zeros(args.sizes("shape")?, DType::F32, &Device::Cpu),
        "ones" => Tensor::ones(args.sizes("shape")?, DType::F32, &Device::Cpu),
        "zeros_like" => args.tensor("x")?.zeros_like(),
        "ones_like" => args.tensor("x")?.ones_like(),
        "clip" => match (args.optional("min", float)?, args.optional("max", float)?) {
            (Some(low), Some(high)) => x()?.broadcast_maximum(&low)?.broadcast_minimum(&high),
            (Some(low), None) => x()?.broadcast_maximum(&low),
            (None, Some(high)) => x()?.broadcast_minimum(&high),
            (None, None) => Ok(x()?),
        },
        "hardtanh" => x()?.clamp(args.number("min_val")?, args.number("max_val")?),
        "where" => choose(&args.tensor("condition")?, &x()?, &float(args, "y")?),
        "masked_fill" => choose(&args.tensor("mask")?, &float(args, "value")?, &x()?),
        "relu" => x()?.relu(),
        "leaky_relu" => ops::leaky_relu(&x()?, args.number("negative_slope")?),
        "elu" => x()?.elu(args.number("alpha")?),
        "selu" => ops::selu(&x()?, SELU_ALPHA, SELU_SCALE),
        "gelu" if args.text("approximate")? == "tanh" => x()?.gelu(),
        "gelu" => x()?.gelu_erf(),
        "silu" => x()?.silu(),
        "mish" => ops::mish(&x()?),
        "sigmoid" => ops::sigmoid(&x()?),
        "hardsigmoid" => ops::hard_sigmoid(&x()?),
        "hardswish" => x()?.apply(&candle_nn::Activation::HardSwish),
        _ => return Ok(None),
    };
    Ok(Some(result?))
}

/// `where_cond`, which does not broadcast by itself.
fn choose(condition: &Tensor, x: &Tensor, y: &Tensor) -> candle_core::Result<Tensor> {
    let shape = shapes::broadcast(condition.dims(), &shapes::broadcast(x.dims(), y.dims()));
    let spread = |tensor: &Tensor| tensor.broadcast_as(shape.clone());
    let condition = if condition.dtype().is_float() { &condition.ne(0.0)? } else { condition };
    spread(condition)?.where_cond(&spread(x)?, &spread(y)?)
}
