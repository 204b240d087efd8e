//! Shapes and indexing.

use crate::backend::{Args, as_indices, float, indices};
use candle_core::Tensor;
use gaudit_protocol::{Answer, Part, lacks, need, shapes};

pub fn call(function: &str, args: &Args) -> Answer<Option<Tensor>> {
    let x = || args.tensor("x");
    let axis = || args.axis("axis", x()?.rank());
    let shape = || shapes::after(function, x()?.dims(), args);
    let (index, src) = (|| indices(args, "index"), || float(args, "src"));
    let result = match function {
        "squeeze" if args.int("axis").is_ok() => x()?.squeeze(axis()?),
        "unsqueeze" if args.int("axis").is_ok() => x()?.unsqueeze(args.axis("axis", x()?.rank() + 1)?),
        "reshape" | "flatten" | "squeeze" | "unsqueeze" => x()?.reshape(shape()?),
        "broadcast_to" => x()?.broadcast_as(shape()?),
        "transpose" | "permute" => Ok(permute(&x()?, args)?),
        "concat" | "stack" => {
            let tensors = args.tensors("tensors")?;
            match (function, tensors[0].rank()) {
                ("concat", rank) => Tensor::cat(&tensors, args.axis("axis", rank)?),
                (_, rank) => Tensor::stack(&tensors, args.axis("axis", rank + 1)?),
            }
        }
        "flip" => x()?.flip(&args.axes("axis", x()?.rank())?),
        "roll" => x()?.roll(args.int("shift")?.try_into()?, axis()?),
        "tile" => x()?.repeat(shapes::with_rank(&args.sizes("reps")?, x()?.rank())),
        "unfold" => x()?.unfold(axis()?, args.size("size")?, args.size("step")?),
        "pixel_shuffle" if x()?.rank() == 4 => candle_nn::ops::pixel_shuffle(&x()?, args.size("upscale_factor")?),
        "pad" => Ok(pad(x()?, args)?),
        "getitem" => Ok(getitem(x()?, args)?),
        "setitem" => Ok(setitem(&x()?, args)?),
        "gather" => gather(&x()?, &index()?, axis()?)?,
        "scatter" | "scatter_add" => {
            let (x, index, src, axis) = (x()?, index()?, src()?, axis()?);
            need(index.dims() == src.dims() && fits(&x, &index, axis), "an index that is smaller than its tensors")?;
            if function == "scatter" { x.scatter(&index, &src, axis) } else { x.scatter_add(&index, &src, axis) }
        }
        "index_select" => x()?.index_select(&index()?.flatten_all()?, axis()?),
        "index_add" => x()?.index_add(&index()?.flatten_all()?, &src()?, axis()?),
        "index_add_rows" => float(args, "dst")?.index_add(&indices(args, "ids")?, &src()?, 0),
        "gather_rows" => select(&float(args, "table")?, &indices(args, "ids")?, 0),
        "embedding" => {
            let table = float(args, "table")?;
            indices(args, "ids")?.apply(&candle_nn::Embedding::new(table.clone(), table.dim(1)?))
        }
        _ => return Ok(None),
    };
    Ok(Some(result?))
}

pub fn split(args: &Args) -> Answer<Vec<Tensor>> {
    let x = args.tensor("x")?;
    let axis = args.axis("axis", x.rank())?;
    let parts = shapes::parts(x.dim(axis)?, args)?;
    parts.into_iter().map(|(start, length)| Ok(x.narrow(axis, start, length)?)).collect()
}

fn permute(x: &Tensor, args: &Args) -> Answer<Tensor> {
    let mut axes = args.axes("axes", x.rank())?;
    if args.value("axes").is_null() {
        axes.reverse();
    }
    // A swap of two axes has its own rule in candle.
    let moved: Vec<usize> = (0..axes.len()).filter(|&axis| axes[axis] != axis).collect();
    Ok(if let [first, second] = moved[..] { x.transpose(first, second)? } else { x.permute(axes)? })
}

fn pad(mut x: Tensor, args: &Args) -> Answer<Tensor> {
    let fills_with_zero = args.optional("constant_values", Args::number)?.unwrap_or(0.0) == 0.0;
    for (axis, (before, after)) in args.widths("pad_width", x.rank())?.into_iter().enumerate() {
        x = match args.text("mode")? {
            "constant" if fills_with_zero => x.pad_with_zeros(axis, before, after)?,
            "constant" => return args.refuse("constant_values"),
            "edge" => x.pad_with_same(axis, before, after)?,
            _ => return args.refuse("mode"),
        };
    }
    Ok(x)
}

fn getitem(mut x: Tensor, args: &Args) -> Answer<Tensor> {
    let key = args.key(x.dims())?;
    let picks = key.iter().filter(|part| matches!(part, Part::At(_) | Part::Tensor(_))).count();
    let mut axis = 0;
    for part in key {
        let axes_made = match &part {
            Part::At(_) => 0,
            Part::Tensor(index) => index.rank(),
            _ => 1,
        };
        x = match part {
            Part::At(position) => x.get_on_dim(axis, position)?,
            Part::Slice { start, count, step: 1 } => x.narrow(axis, start, count)?,
            Part::Slice { .. } => return lacks("a slice with a step"),
            Part::NewAxis => x.unsqueeze(axis)?,
            Part::Tensor(index) if picks == 1 => select(&x, &as_indices(&index)?, axis)?,
            Part::Tensor(_) => return lacks("an index tensor among other indices"),
        };
        axis += axes_made;
    }
    Ok(x)
}

fn setitem(x: &Tensor, args: &Args) -> Answer<Tensor> {
    let (mut ranges, mut seen) = (vec![], vec![]);
    for part in args.key(x.dims())? {
        match part {
            Part::At(position) => ranges.push(position..position + 1),
            Part::Slice { start, count, step: 1 } if count > 0 => {
                ranges.push(start..start + count);
                seen.push(count);
            }
            _ => return lacks("assignment to anything but a block"),
        }
    }
    let block: Vec<usize> = ranges.iter().map(ExactSizeIterator::len).collect();
    Ok(x.slice_assign(&ranges, &float(args, "value")?.broadcast_as(seen)?.reshape(block)?)?)
}

fn gather(x: &Tensor, index: &Tensor, axis: usize) -> Answer<candle_core::Result<Tensor>> {
    need(fits(x, index, axis), "an index that is smaller than its tensor")?;
    Ok(x.gather(index, axis))
}

/// `index_select`, with indices of any rank.
fn select(x: &Tensor, index: &Tensor, axis: usize) -> candle_core::Result<Tensor> {
    let shape = [&x.dims()[..axis], index.dims(), &x.dims()[axis + 1..]].concat();
    x.index_select(&index.flatten_all()?, axis)?.reshape(shape)
}

/// Whether the index is as large as the tensor along every other axis.
fn fits(x: &Tensor, index: &Tensor, axis: usize) -> bool {
    shapes::reduced(x.dims(), &[axis], false) == shapes::reduced(index.dims(), &[axis], false)
}
