//! Reading and writing by index.

use crate::backend::Args;
use crate::value::{Value, as_indices, fixed, indices};
use burn::tensor::{IndexingUpdateOp as Update, Slice, module};
use gaudit_protocol::{Answer, Kind, Part, lacks, need, shapes};
use std::collections::HashSet;

pub fn call(function: &str, args: &Args) -> Answer<Option<Value>> {
    let x = || args.tensor("x");
    let axis = || args.axis("axis", x()?.rank());
    let index = || indices(args, "index");
    Ok(Some(match function {
        "getitem" => getitem(&x()?, args)?,
        "setitem" => setitem(&x()?, args)?,
        "gather" => {
            let (x, index, axis) = (x()?, index()?, axis()?);
            need(fits(&x, &index, axis), "an index that is smaller than its tensor")?;
            with_floats!(|x| x.gather(axis, index.int()))
        }
        "scatter" => scatter(args, Update::Assign)?,
        "scatter_add" => scatter(args, Update::Add)?,
        "scatter_reduce" => match args.text("reduce")? {
            "sum" => scatter(args, Update::Add)?,
            "prod" => scatter(args, Update::Mul)?,
            "amax" => scatter(args, Update::Max)?,
            "amin" => scatter(args, Update::Min)?,
            _ => return args.refuse("reduce"),
        },
        "index_select" => select(&x()?, axis()?, &index()?.with_rank(1)?)?,
        "gather_rows" => select(&args.tensor("table")?, 0, &indices(args, "ids")?)?,
        "index_add" => assign(&x()?, axis()?, &index()?, &args.tensor("src")?, Update::Add)?,
        "index_copy" => assign(&x()?, axis()?, &index()?, &args.tensor("src")?, Update::Assign)?,
        "index_add_rows" => assign(&args.tensor("dst")?, 0, &indices(args, "ids")?, &args.tensor("src")?, Update::Add)?,
        "embedding" => {
            let (table, ids) = (fixed::<2>(args, "table")?, indices(args, "ids")?);
            let shape = [&ids.shape[..], &[table.dims()[1]]].concat();
            let ids = if ids.rank() == 2 { ids } else { ids.reshape(&[1, ids.shape.iter().product()])? };
            Value::from(module::embedding(table, ids.int())).reshape(&shape)?
        }
        _ => return Ok(None),
    }))
}

fn getitem(x: &Value, args: &Args) -> Answer<Value> {
    let key = args.key(&x.shape)?;
    let picks = key.iter().filter(|part| matches!(part, Part::At(_) | Part::Tensor(_))).count();
    let (slices, shape) = block(&key, &x.shape);
    let part = if x.rank() == 0 { x.clone() } else { moving!(|x| x.slice(&slices[..])) }.reshape(&shape)?;
    let tensor = key.iter().enumerate().find_map(|(axis, part)| match part {
        Part::Tensor(index) => Some((axis, index)),
        _ => None,
    });
    match tensor {
        None => Ok(part),
        Some(_) if picks > 1 => lacks("an index tensor among other indices"),
        Some((0, mask)) if mask.kind == Kind::Bool && mask.shape == part.shape => {
            Ok(with_floats!(|part| part.mask_select(mask.mask())))
        }
        Some((axis, index)) => select(&part, axis, &as_indices(index.clone())?),
    }
}

fn setitem(x: &Value, args: &Args) -> Answer<Value> {
    let key = args.key(&x.shape)?;
    need(!key.iter().any(|part| matches!(part, Part::Tensor(_))), "assignment by an index tensor")?;
    let (slices, shape) = block(&key, &x.shape);
    if let Ok(number) = args.number("value") {
        return Ok(with_floats!(|x| x.slice_fill(&slices[..], number)));
    }
    let sizes: Vec<usize> = slices.iter().zip(&x.shape).map(|(slice, &size)| slice.output_size(size)).collect();
    let value = args.tensor("value")?.expand(&shape)?.reshape(&sizes)?;
    Ok(with_floats!(|x, value| x.slice_assign(&slices[..], value)))
}

/// burn's slice for each axis, and the shape that NumPy gives the result. An index tensor leaves its axis whole.
fn block(key: &[Part<Value>], sizes: &[usize]) -> (Vec<Slice>, Vec<usize>) {
    let (mut slices, mut shape) = (vec![], vec![]);
    for part in key {
        match *part {
            Part::At(position) => slices.push(Slice::new(position as isize, Some(position as isize + 1), 1)),
            Part::Slice { start, count, step } => {
                // burn names the range from its low end, whichever way the step goes.
                let span = if count == 0 { 0 } else { (count as isize - 1) * step.abs() + 1 };
                let low = if step > 0 { start as isize } else { start as isize + 1 - span };
                slices.push(Slice::new(low, Some(low + span), step));
                shape.push(count);
            }
            Part::NewAxis => shape.push(1),
            Part::Tensor(_) => {
                shape.push(sizes[slices.len()]);
                slices.push(Slice::full());
            }
        }
    }
    (slices, shape)
}

/// `select`, with indices of any rank.
fn select(x: &Value, axis: usize, index: &Value) -> Answer<Value> {
    let shape = [&x.shape[..axis], &index.shape, &x.shape[axis + 1..]].concat();
    let index = index.reshape(&[index.shape.iter().product()])?.int();
    moving!(|x| x.select(axis, index)).reshape(&shape)
}

fn assign(x: &Value, axis: usize, index: &Value, src: &Value, update: Update) -> Answer<Value> {
    need(index.rank() == 1, "indices that are not a vector")?;
    refuse_repeats(index, 0, update)?;
    Ok(with_floats!(|x, src| x.select_assign(axis, index.int(), src, update)))
}

fn scatter(args: &Args, update: Update) -> Answer<Value> {
    let (x, index, src) = (args.tensor("x")?, indices(args, "index")?, args.tensor("src")?);
    let axis = args.axis("axis", x.rank())?;
    need(index.shape == src.shape && fits(&x, &index, axis), "an index that is smaller than its tensors")?;
    refuse_repeats(&index, axis, update)?;
    Ok(with_floats!(|x, src| x.scatter(axis, index.int(), src, update)))
}

/// burn documents the gradient as undefined where an index repeats, except for a sum.
fn refuse_repeats(index: &Value, axis: usize, update: Update) -> Answer<()> {
    let lines = ranked!(index.rank(), D => index.int::<D>().swap_dims(axis, D - 1).into_data());
    let positions: Vec<i64> = lines.iter().collect();
    let is_distinct = |line: &[i64]| line.iter().collect::<HashSet<_>>().len() == line.len();
    let is_defined = update == Update::Add || positions.chunks(index.shape[axis].max(1)).all(is_distinct);
    need(is_defined, "repeated indices, except in a sum")
}

/// Whether the index is as large as the tensor along every other axis.
fn fits(x: &Value, index: &Value, axis: usize) -> bool {
    shapes::reduced(&x.shape, &[axis], false) == shapes::reduced(&index.shape, &[axis], false)
}
