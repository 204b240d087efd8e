//! Fourier transforms. burn has no complex tensors, so it takes and gives their two parts.

use crate::backend::Args;
use crate::value::Value;
use burn::signal;
use burn::tensor::Tensor;
use gaudit_protocol::{Answer, Kind, need};

pub fn call(function: &str, args: &Args) -> Answer<Option<Value>> {
    let x = || args.tensor("x");
    Ok(Some(match function {
        "fft" | "rfft" | "irfft" => transform(function, &x()?, args)?,
        "real" => parts(&x()?)?.0,
        "imag" => parts(&x()?)?.1,
        "complex" => join(&args.tensor("real")?, &args.tensor("imag")?)?,
        "view_as_real" => x()?.as_pairs(),
        "view_as_complex" => x()?.complex_if(true),
        _ => return Ok(None),
    }))
}

fn transform(function: &str, x: &Value, args: &Args) -> Answer<Value> {
    let (axis, n) = (args.axis("axis", x.rank())?, args.optional("n", Args::size)?);
    let length = n.unwrap_or(if function == "irfft" { 2 * (x.shape[axis] - 1) } else { x.shape[axis] });
    need(length.is_power_of_two(), "a length that is no power of two")?;
    let (real, imag) = parts(x)?;
    ranked!(x.rank(), D => {
        let (real, imag) = match function {
            "irfft" => return Ok(signal::irfft(real.float::<D>(), imag.float(), axis, n).into()),
            "rfft" => signal::rfft(real.float::<D>(), axis, n),
            _ => signal::cfft(real.float::<D>(), imag.float(), axis, n),
        };
        join(&real.into(), &imag.into())
    })
}

fn parts(x: &Value) -> Answer<(Value, Value)> {
    if x.kind != Kind::Complex {
        return Ok((x.clone(), with_floats!(|x| x.zeros_like())));
    }
    let pairs = x.as_pairs();
    let part = |which| with_floats!(|pairs| pairs.narrow(D - 1, which, 1)).reshape(&x.shape);
    Ok((part(0)?, part(1)?))
}

fn join(real: &Value, imag: &Value) -> Answer<Value> {
    need(real.shape == imag.shape, "parts that broadcast")?;
    let column = [&real.shape[..], &[1]].concat();
    let (real, imag) = (real.reshape(&column)?, imag.reshape(&column)?);
    Ok(with_floats!(|real, imag| Tensor::cat(vec![real, imag], D - 1)).complex_if(true))
}
