//! Reductions, scans and sorting. burn keeps each axis that it reduces.

use crate::backend::Args;
use crate::value::Value;
use burn::linalg;
use burn::tensor::activation;
use gaudit_protocol::{Answer, need, shapes};

pub fn call(function: &str, args: &Args) -> Answer<Option<Value>> {
    // A reduction that has one rule for all axes, and another for some.
    macro_rules! reduce {
        ($all:ident, $some:ident) => {
            over_axes(args, |x, axes| {
                Ok(if args.value("axis").is_null() {
                    with_floats!(|x| x.$all())
                } else {
                    with_floats!(|x| x.$some(axes))
                })
            })?
        };
    }
    macro_rules! reduce_one {
        (|$x:ident, $axis:ident| $body:expr) => {
            over_one_axis(args, |$x, $axis| Ok(with_floats!(|$x| $body)))?
        };
    }
    // The axis goes to burn as it is, negative or not.
    macro_rules! along {
        (|$x:ident, $axis:ident| $body:expr) => {{
            let ($x, $axis) = (args.tensor("x")?, args.int("axis")?);
            with_floats!(|$x| $body)
        }};
    }
    macro_rules! scan {
        ($method:ident) => {{
            let (x, axis) = (args.tensor("x")?, args.optional("axis", Args::int)?);
            let x = if axis.is_some() { x } else { x.reshape(&[x.shape.iter().product()])? };
            with_floats!(|x| x.$method(axis.unwrap_or(0)))
        }};
    }
    Ok(Some(match function {
        "sum" => reduce!(sum, sum_dims),
        "mean" => reduce!(mean, mean_dims),
        "prod" => reduce!(prod, prod_dims),
        "max" => reduce!(max, max_dims),
        "min" => reduce!(min, min_dims),
        "argmax" => reduce_one!(|x, axis| x.argmax(axis)),
        "argmin" => reduce_one!(|x, axis| x.argmin(axis)),
        "var" => match args.size("ddof")? {
            0 => reduce_one!(|x, axis| x.var_bias(axis)),
            1 => reduce_one!(|x, axis| x.var(axis)),
            _ => return args.refuse("ddof"),
        },
        "median" => {
            let lower = args.flag("lower")?;
            over_one_axis(args, |x, axis| {
                need(lower || x.shape[axis] % 2 == 1, "the mean of the middle two")?;
                Ok(with_floats!(|x| x.median(axis)))
            })?
        }
        "norm" => over_axes(args, |x, axes| {
            let (ord, p) = (args.optional("ord", Args::number)?, args.optional("p", Args::number)?);
            need(ord.is_none() || axes.len() == 1, "the norm of a matrix")?;
            Ok(with_floats!(|x| linalg::vector_norm_dims(x, ord.or(p).unwrap_or(2.0), axes)))
        })?,
        "normalize" => {
            let (x, p, eps) = (args.tensor("x")?, args.number("p")?, args.number("eps")?);
            with_floats!(|x| linalg::vector_normalize(x, p, args.int("dim")?, eps))
        }
        "cumsum" => scan!(cumsum),
        "cumprod" => scan!(cumprod),
        "cummax" => scan!(cummax),
        "cummin" => scan!(cummin),
        "softmax" => along!(|x, axis| activation::softmax(x, axis)),
        "log_softmax" => along!(|x, axis| activation::log_softmax(x, axis)),
        "sort" if args.flag("descending")? => along!(|x, axis| x.sort_descending(axis)),
        "sort" => along!(|x, axis| x.sort(axis)),
        "topk" => along!(|x, axis| x.topk(args.size("k")?, axis)),
        _ => return Ok(None),
    }))
}

fn over_axes(args: &Args, reduce: impl Fn(&Value, &[usize]) -> Answer<Value>) -> Answer<Value> {
    let x = args.tensor("x")?;
    let axes = args.axes("axis", x.rank())?;
    let shape = shapes::reduced(&x.shape, &axes, args.flag("keepdims")?);
    reduce(&x.with_rank(1)?, if x.rank() == 0 { &[0] } else { &axes })?.reshape(&shape)
}

/// A reduction that takes one axis, or else all elements in a row.
fn over_one_axis(args: &Args, reduce: impl Fn(&Value, usize) -> Answer<Value>) -> Answer<Value> {
    over_axes(args, |x, axes| match axes {
        [axis] => reduce(x, *axis),
        _ if axes.len() == x.rank() => reduce(&x.reshape(&[x.shape.iter().product()])?, 0),
        _ => args.refuse("axis"),
    })
}
