//! Arithmetic, comparisons and activations.

use crate::backend::Args;
use crate::value::Value;
use burn::tensor::activation;
use gaudit_protocol::{Answer, Kind, need, shapes};

pub fn call(function: &str, args: &Args) -> Answer<Option<Value>> {
    macro_rules! unary {
        (|$x:ident| $body:expr) => {{
            let $x = args.tensor("x")?;
            with_floats!(|$x| $body)
        }};
    }
    macro_rules! binary {
        (|$a:ident, $b:ident| $body:expr) => {{
            let ($a, $b) = (args.tensor("a")?, args.tensor("b")?);
            with_floats!(|$a, $b| $body)
        }};
    }
    let number = |name| args.number(name);
    Ok(Some(match function {
        "add" | "sub" | "mul" | "div" | "pow" | "remainder" => arithmetic(function, args)?,
        "maximum" => binary!(|a, b| a.max_pair(b)),
        "minimum" => binary!(|a, b| a.min_pair(b)),
        "atan2" => binary!(|a, b| a.atan2(b)),
        "hypot" => binary!(|a, b| a.hypot(b)),
        "equal" => binary!(|a, b| a.equal(b)),
        "not_equal" => binary!(|a, b| a.not_equal(b)),
        "less" => binary!(|a, b| a.lower(b)),
        "less_equal" => binary!(|a, b| a.lower_equal(b)),
        "greater" => binary!(|a, b| a.greater(b)),
        "greater_equal" => binary!(|a, b| a.greater_equal(b)),
        "bitwise_and" | "bitwise_or" | "bitwise_not" => logic(function, args)?,
        "scale" => unary!(|x| x * number("factor")?),
        "affine" => unary!(|x| x * number("mul")? + number("add")?),
        "add_scaled" => binary!(|a, b| a + b * number("factor")?),
        "neg" => unary!(|x| x.neg()),
        "square" => unary!(|x| x.square()),
        "sqrt" => unary!(|x| x.sqrt()),
        "reciprocal" => unary!(|x| x.recip()),
        "exp" => unary!(|x| x.exp()),
        "log" => unary!(|x| x.log()),
        "log1p" => unary!(|x| x.log1p()),
        "sin" => unary!(|x| x.sin()),
        "cos" => unary!(|x| x.cos()),
        "tan" => unary!(|x| x.tan()),
        "asin" => unary!(|x| x.asin()),
        "acos" => unary!(|x| x.acos()),
        "atan" => unary!(|x| x.atan()),
        "sinh" => unary!(|x| x.sinh()),
        "cosh" => unary!(|x| x.cosh()),
        "tanh" => unary!(|x| x.tanh()),
        "asinh" => unary!(|x| x.asinh()),
        "acosh" => unary!(|x| x.acosh()),
        "atanh" => unary!(|x| x.atanh()),
        "erf" => unary!(|x| x.erf()),
        "abs" => unary!(|x| x.abs()),
        "sign" => unary!(|x| x.sign()),
        "floor" => unary!(|x| x.floor()),
        "ceil" => unary!(|x| x.ceil()),
        "round" => unary!(|x| x.round()),
        "stop_gradient" => unary!(|x| x.detach()),
        "zeros_like" => unary!(|x| x.zeros_like()),
        "ones_like" => unary!(|x| x.ones_like()),
        "cast" => match args.kind("dtype")? {
            Kind::Float => unary!(|x| x),
            Kind::Int => unary!(|x| x.int()),
            Kind::Bool => unary!(|x| x.bool()),
            Kind::Complex => return args.refuse("dtype"),
        },
        "clip" => match (args.optional("min", Args::number)?, args.optional("max", Args::number)?) {
            (Some(low), Some(high)) => unary!(|x| x.clamp(low, high)),
            (Some(low), None) => unary!(|x| x.clamp_min(low)),
            (None, Some(high)) => unary!(|x| x.clamp_max(high)),
            (None, None) => args.tensor("x")?,
        },
        "where" => choose(args, "condition", "x", "y")?,
        "masked_fill" => choose(args, "mask", "value", "x")?,
        "relu" => unary!(|x| activation::relu(x)),
        "leaky_relu" => unary!(|x| activation::leaky_relu(x, number("negative_slope")?)),
        "elu" => unary!(|x| activation::elu(x, number("alpha")?)),
        "selu" => unary!(|x| activation::selu(x)),
        "gelu" if args.text("approximate")? == "tanh" => unary!(|x| activation::gelu_approximate(x)),
        "gelu" => unary!(|x| activation::gelu(x)),
        "silu" => unary!(|x| activation::silu(x)),
        "mish" => unary!(|x| activation::mish(x)),
        "sigmoid" => unary!(|x| activation::sigmoid(x)),
        "logsigmoid" => unary!(|x| activation::log_sigmoid(x)),
        "softplus" => unary!(|x| activation::softplus_with_threshold(x, number("beta")?, number("threshold")?)),
        "hardtanh" => unary!(|x| activation::hardtanh(x, number("min_val")?, number("max_val")?)),
        "hardsigmoid" => unary!(|x| activation::hard_sigmoid(x, 1.0 / 6.0, 0.5)),
        "hardswish" => unary!(|x| activation::hard_swish(x)),
        _ => return Ok(None),
    }))
}

/// With a number on the right, each operator has a rule of its own.
fn arithmetic(function: &str, args: &Args) -> Answer<Value> {
    let (a, b) = (args.tensor("a")?, args.tensor("b")?);
    let is_float = |name, value: &Value| value.kind == Kind::Float && args.number(name).is_err();
    need(is_float("a", &a) || is_float("b", &b), "arithmetic with no floating-point tensor")?;
    Ok(match (function, args.number("b")) {
        ("add", Ok(b)) => with_floats!(|a| a.add_scalar(b)),
        ("sub", Ok(b)) => with_floats!(|a| a.sub_scalar(b)),
        ("mul", Ok(b)) => with_floats!(|a| a.mul_scalar(b)),
        ("div", Ok(b)) => with_floats!(|a| a.div_scalar(b)),
        ("pow", Ok(b)) => with_floats!(|a| a.powf_scalar(b)),
        (_, Ok(b)) => with_floats!(|a| a.remainder_scalar(b)),
        ("add", _) => with_floats!(|a, b| a.add(b)),
        ("sub", _) => with_floats!(|a, b| a.sub(b)),
        ("mul", _) => with_floats!(|a, b| a.mul(b)),
        ("div", _) => with_floats!(|a, b| a.div(b)),
        ("pow", _) => with_floats!(|a, b| a.powf(b)),
        _ => with_floats!(|a, b| a.remainder(b)),
    })
}

fn logic(function: &str, args: &Args) -> Answer<Value> {
    let mask = |name| args.tensor(name).and_then(|x| if x.kind == Kind::Bool { Ok(x) } else { args.refuse(name) });
    if function == "bitwise_not" {
        let x = mask("x")?;
        return Ok(with_floats!(|x| !x.bool()));
    }
    let (a, b) = (mask("a")?, mask("b")?);
    Ok(with_floats!(|a, b| if function == "bitwise_and" { a.bool() & b.bool() } else { a.bool() | b.bool() }))
}

/// The argument `chosen` where the mask holds, and `other` elsewhere.
fn choose(args: &Args, mask: &str, chosen: &str, other: &str) -> Answer<Value> {
    let (mask, value, other) = (args.tensor(mask)?, args.tensor(chosen)?, args.tensor(other)?);
    let rank = shapes::broadcast(&mask.shape, &shapes::broadcast(&value.shape, &other.shape)).len();
    let (mask, other) = (mask.with_rank(rank)?, other.with_rank(rank)?);
    Ok(match args.number(chosen) {
        Ok(number) => with_floats!(|other| other.mask_fill(mask.mask(), number)),
        Err(_) => with_floats!(|other, value| other.mask_where(mask.mask(), value)),
    })
}
