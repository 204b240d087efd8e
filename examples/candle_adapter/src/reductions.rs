//! Reductions, scans, sorting and products of matrices.

use crate::backend::{Args, float};
use candle_core::{D, Tensor};
use candle_nn::ops;
use gaudit_protocol::{Answer, need, shapes};

type Outcome = candle_core::Result<Tensor>;

pub fn call(function: &str, args: &Args) -> Answer<Option<Tensor>> {
    let x = || float(args, "x");
    let axis = || args.axis("axis", x()?.rank());
    let result = match function {
        "sum" => reduce(args, |x, axes| x.sum_keepdim(axes))?,
        "mean" => reduce(args, |x, axes| x.mean_keepdim(axes))?,
        "logsumexp" => reduce(args, |x, axes| x.log_sum_exp(axes))?,
        "max" => reduce(args, |x, axes| in_turn(x, axes, Tensor::max_all, Tensor::max_keepdim))?,
        "min" => reduce(args, |x, axes| in_turn(x, axes, Tensor::min_all, Tensor::min_keepdim))?,
        "argmax" => along(args, Tensor::argmax_keepdim)?,
        "argmin" => along(args, Tensor::argmin_keepdim)?,
        "var" if args.number("ddof")? == 1.0 => along(args, Tensor::var_keepdim)?,
        "var" => return args.refuse("ddof"),
        "norm" => x()?.norm(),
        "cumsum" if args.value("axis").is_null() => x()?.flatten_all()?.cumsum(0),
        "cumsum" => x()?.cumsum(axis()?),
        "softmax" => ops::softmax(&x()?, axis()?),
        "log_softmax" => ops::log_softmax(&x()?, axis()?),
        "sort" => sort(&x()?, axis()?, !args.flag("descending")?),
        "topk" => sort(&x()?, axis()?, !args.flag("largest")?)?.narrow(axis()?, 0, args.size("k")?),
        "matmul" => matmul(&float(args, "a")?, &float(args, "b")?),
        _ => return Ok(None),
    };
    Ok(Some(result?))
}

fn reduce(args: &Args, apply: fn(&Tensor, &[usize]) -> Outcome) -> Answer<Outcome> {
    let x = float(args, "x")?;
    let axes = args.axes("axis", x.rank())?;
    let shape = shapes::reduced(x.dims(), &axes, args.flag("keepdims")?);
    Ok(apply(&x, &axes)?.reshape(shape))
}

/// A reduction that takes one axis, or else all elements in a row.
fn along(args: &Args, apply: fn(&Tensor, usize) -> Outcome) -> Answer<Outcome> {
    let x = float(args, "x")?;
    let axes = args.axes("axis", x.rank())?;
    need(axes.len() == 1 || axes.len() == x.rank(), "several axes")?;
    let shape = shapes::reduced(x.dims(), &axes, args.flag("keepdims")?);
    Ok(if let [axis] = axes[..] { apply(&x, axis)? } else { apply(&x.flatten_all()?, 0)? }.reshape(shape))
}

fn in_turn(x: &Tensor, axes: &[usize], all: fn(&Tensor) -> Outcome, one: fn(&Tensor, usize) -> Outcome) -> Outcome {
    if axes.len() == x.rank() { all(x) } else { axes.iter().try_fold(x.clone(), |x, &axis| one(&x, axis)) }
}

fn sort(x: &Tensor, axis: usize, ascending: bool) -> Outcome {
    let (sorted, _) = x.transpose(axis, D::Minus1)?.contiguous()?.sort_last_dim(ascending)?;
    sorted.transpose(axis, D::Minus1)
}

fn matmul(a: &Tensor, b: &Tensor) -> Outcome {
    match (a.rank(), b.rank()) {
        (1, 1) => a.dot(b),
        (2, 1) => a.mv(b),
        (1, _) => a.unsqueeze(0)?.broadcast_matmul(b)?.squeeze(D::Minus2),
        (_, 1) => a.broadcast_matmul(&b.unsqueeze(1)?)?.squeeze(D::Minus1),
        _ => a.broadcast_matmul(b),
    }
}
