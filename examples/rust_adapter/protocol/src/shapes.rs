//! NumPy's arithmetic on shapes, for a framework whose own differs.

use crate::{lacks, need, Answer, Args, Backend};

/// An index or an axis that may count from the end.
pub fn position(index: i64, size: usize) -> Answer<usize> {
    let from_front = if index < 0 { index + size as i64 } else { index };
    need((0..size as i64).contains(&from_front), &format!("position {index} among {size}"))?;
    Ok(from_front as usize)
}

/// The shape with axes of size 1 put in front, up to this rank.
pub fn with_rank(shape: &[usize], rank: usize) -> Vec<usize> {
    [&vec![1; rank.saturating_sub(shape.len())], shape].concat()
}

/// The shape that two others broadcast to. It is left to the framework to refuse sizes that do not fit.
pub fn broadcast(a: &[usize], b: &[usize]) -> Vec<usize> {
    let sizes = with_rank(a, b.len()).into_iter().zip(with_rank(b, a.len()));
    sizes.map(|(a, b)| if a == 1 { b } else { a }).collect()
}

/// The shape after a reduction over these axes.
pub fn reduced(shape: &[usize], axes: &[usize], keepdims: bool) -> Vec<usize> {
    let size = |axis| if axes.contains(&axis) { keepdims.then_some(1) } else { Some(shape[axis]) };
    (0..shape.len()).filter_map(size).collect()
}

/// The order of axes that undoes this one.
pub fn inverse(order: &[usize]) -> Vec<usize> {
    let mut axes: Vec<usize> = (0..order.len()).collect();
    axes.sort_by_key(|&axis| order[axis]);
    axes
}

/// The shape that `reshape`, `flatten`, `squeeze`, `unsqueeze` or `broadcast_to` gives a tensor of this shape.
pub fn after<B: Backend>(function: &str, shape: &[usize], args: &Args<B>) -> Answer<Vec<usize>> {
    match function {
        "reshape" => {
            let sizes = args.ints("shape")?;
            let known: i64 = sizes.iter().filter(|&&size| size >= 0).product();
            let rest = shape.iter().product::<usize>() / known.max(1) as usize;
            Ok(sizes.into_iter().map(|size| size.try_into().unwrap_or(rest)).collect())
        }
        "flatten" => {
            let shape = with_rank(shape, 1);
            let (first, last) = (args.axis("start_dim", shape.len())?, args.axis("end_dim", shape.len())?);
            Ok([&shape[..first], &[shape[first..=last].iter().product()], &shape[last + 1..]].concat())
        }
        "squeeze" => {
            let mut axes = args.axes("axis", shape.len())?;
            axes.retain(|&axis| shape[axis] == 1 || !args.value("axis").is_null());
            Ok(reduced(shape, &axes, false))
        }
        "unsqueeze" => {
            let rank = shape.len() + args.ints("axis")?.len();
            let (new, mut sizes) = (args.axes("axis", rank)?, shape.iter().copied());
            Ok((0..rank).filter_map(|axis| if new.contains(&axis) { Some(1) } else { sizes.next() }).collect())
        }
        "broadcast_to" => {
            let sizes = args.ints("shape")?;
            let kept = with_rank(shape, sizes.len());
            Ok(sizes.into_iter().zip(kept).map(|(size, kept)| size.try_into().unwrap_or(kept)).collect())
        }
        _ => lacks(&format!("the function '{function}'")),
    }
}

/// The (start, length) of each part that `split` cuts from an axis of this size.
pub fn parts<B: Backend>(size: usize, args: &Args<B>) -> Answer<Vec<(usize, usize)>> {
    const NAME: &str = "indices_or_sections";
    if let Ok(count) = args.size(NAME) {
        need(count > 0 && size / count * count == size, "parts of unequal size")?;
        return Ok((0..count).map(|part| (part * size / count, size / count)).collect());
    }
    let cuts = [vec![0], args.sizes(NAME)?, vec![size]].concat();
    need(cuts.windows(2).all(|pair| pair[0] < pair[1]), "an empty part")?;
    Ok(cuts.windows(2).map(|pair| (pair[0], pair[1] - pair[0])).collect())
}
