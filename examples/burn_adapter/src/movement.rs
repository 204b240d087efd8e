//! Functions that change a tensor's shape, or move its elements.

use crate::backend::Args;
use crate::value::{Value, array, fixed};
use burn::nn::PixelShuffleConfig;
use burn::tensor::Tensor;
use burn::tensor::ops::PadMode;
use gaudit_protocol::{Answer, need, shapes};

pub fn call(function: &str, args: &Args) -> Answer<Option<Value>> {
    let x = || args.tensor("x");
    let shape = || shapes::after(function, &x()?.shape, args);
    Ok(Some(match function {
        "reshape" | "flatten" | "squeeze" | "unsqueeze" => x()?.reshape(&shape()?)?,
        "broadcast_to" => x()?.expand(&shape()?)?,
        "transpose" | "permute" => {
            let mut axes = args.axes("axes", x()?.rank())?;
            if args.value("axes").is_null() {
                axes.reverse();
            }
            x()?.permute(&axes)?
        }
        "concat" => concat(&args.tensors("tensors")?, args.int("axis")?)?,
        "stack" => {
            let tensors = args.tensors("tensors")?;
            let layers = tensors.iter().map(|x| x.reshape(&shapes::after("unsqueeze", &x.shape, args)?));
            concat(&layers.collect::<Answer<Vec<_>>>()?, args.int("axis")?)?
        }
        "flip" => {
            let (x, axes) = (x()?, args.axes("axis", x()?.rank())?);
            if axes.is_empty() { x } else { ranked!(axes.len(), N => with_floats!(|x| x.flip(array::<N, _>(&axes)))) }
        }
        "roll" => {
            let (x, shifts, axes) = (x()?, args.ints("shift")?, args.ints("axis")?);
            need(shifts.len() == axes.len(), "one shift for several axes")?;
            moving!(|x| x.roll(&shifts, &axes))
        }
        "tile" => {
            let counts = shapes::with_rank(&args.sizes("reps")?, x()?.rank());
            let x = x()?.with_rank(counts.len())?;
            moving!(|x| x.repeat(&counts))
        }
        "tril" | "triu" => {
            let (x, k) = (x()?, args.int("k")?);
            need(x.rank() > 1, "a triangle of a vector")?;
            let part = with_floats!(|x| if function == "tril" { x.tril(k) } else { x.triu(k) });
            need(x.kind == part.kind, "a triangle of a mask")?;
            part
        }
        "unfold" => {
            let (x, axis, size, step) = (x()?, args.int("axis")?, args.size("size")?, args.size("step")?);
            ranked!(@among x.rank(), D => x.float::<D>().unfold::<{ D + 1 }, _>(axis, size, step).into(), 1 2 3 4 5)
        }
        "pixel_shuffle" => {
            PixelShuffleConfig::new(args.size("upscale_factor")?).init().forward(fixed(args, "x")?).into()
        }
        "pad" => {
            let mode = match args.text("mode")? {
                "constant" => PadMode::Constant(args.optional("constant_values", Args::number)?.unwrap_or(0.0) as f32),
                "edge" => PadMode::Edge,
                "reflect" => PadMode::Reflect,
                _ => return args.refuse("mode"),
            };
            let (x, widths) = (x()?, args.widths("pad_width", x()?.rank())?);
            let fits = widths.iter().zip(&x.shape).all(|(&(before, after), &size)| before.max(after) < size);
            need(fits || mode != PadMode::Reflect, "reflecting more than once")?;
            with_floats!(|x| x.pad(widths, mode))
        }
        _ => return Ok(None),
    }))
}

pub fn split(args: &Args) -> Answer<Vec<Value>> {
    let x = args.tensor("x")?;
    let axis = args.axis("axis", x.rank())?;
    let lengths = shapes::parts(x.shape[axis], args)?.into_iter().map(|(_, length)| length).collect();
    Ok(ranked!(x.rank(), D => x.float::<D>().split_with_sizes(lengths, axis).into_iter().map(Value::from).collect()))
}

fn concat(tensors: &[Value], axis: i64) -> Answer<Value> {
    Ok(ranked!(tensors[0].rank(), D => Tensor::cat(tensors.iter().map(Value::float::<D>).collect(), axis).into()))
}
