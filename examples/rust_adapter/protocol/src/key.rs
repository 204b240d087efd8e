//! What stands between the brackets of `x[...]`.

use crate::data::items;
use crate::shapes::position;
use crate::{lacks, need, Answer, Args, Backend};
use serde_json::{json, Value};

/// One part of a key. Each but `NewAxis` reads one axis.
pub enum Part<T> {
    /// One position, whose axis is dropped.
    At(usize),
    /// `count` positions from `start` on, `step` apart. A step may be negative.
    Slice {
        start: usize,
        count: usize,
        step: isize,
    },
    NewAxis,
    /// Indices or a mask.
    Tensor(T),
}

impl<B: Backend> Args<'_, B> {
    /// The key of `getitem` or `setitem`, with a part for every axis of a tensor of this shape.
    pub fn key(&self, shape: &[usize]) -> Answer<Vec<Part<B::Tensor>>> {
        let (everything, ellipsis) = (json!({ "slice": [null, null, null] }), json!({ "ellipsis": true }));
        let mut key: Vec<&Value> = items(self.value("key")).iter().collect();
        let named = key.iter().filter(|&&part| !part.is_null() && *part != ellipsis).count();
        need(named <= shape.len(), "more indices than axes")?;
        let gap = key.iter().position(|&part| *part == ellipsis).map_or(key.len()..key.len(), |at| at..at + 1);
        key.splice(gap, vec![&everything; shape.len() - named]);

        let mut sizes = shape.iter().copied();
        let part = |part: &Value| {
            if part.is_null() {
                return Ok(Part::NewAxis);
            }
            let size = sizes.next().unwrap_or_default();
            match (part.as_i64(), part.get("slice")) {
                (Some(index), _) => Ok(Part::At(position(index, size)?)),
                (_, Some(bounds)) => slice(bounds, size as i64),
                _ => Ok(Part::Tensor(self.operand(part)?)),
            }
        };
        key.into_iter().map(part).collect()
    }
}

/// Resolves a slice as Python does.
fn slice<T>(bounds: &Value, size: i64) -> Answer<Part<T>> {
    let step = bounds[2].as_i64().unwrap_or(1);
    if step == 0 || !items(bounds).iter().all(|bound| bound.is_null() || bound.is_i64()) {
        return lacks(&format!("the slice {bounds}"));
    }
    let (low, high) = if step > 0 { (0, size) } else { (-1, size - 1) };
    let (first, last) = if step > 0 { (low, high) } else { (high, low) };
    let bound = |at: usize| bounds[at].as_i64().map(|at| if at < 0 { at + size } else { at }.clamp(low, high));
    let (start, stop) = (bound(0).unwrap_or(first), bound(1).unwrap_or(last));
    let count = ((stop - start + step - step.signum()) / step).max(0);
    Ok(Part::Slice { start: start.max(0) as usize, count: count as usize, step: step as isize })
}
