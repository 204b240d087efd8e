//! The arguments of one call.

use crate::data::{items, number, text};
use crate::{lacks, need, Answer, Backend, Data, Kind, Refusal};
use serde_json::Value;
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

/// The arguments of one call, by name, defaults included.
///
/// It notes which are read. If one that is not at its default goes unread, the case is skipped. So is one whose
/// argument has another type than is asked for, such as a tensor where a number is read.
pub struct Args<'a, B: Backend> {
    backend: &'a B,
    call: &'a Value,
    tensors: &'a HashMap<&'a str, B::Tensor>,
    read: RefCell<HashSet<String>>,
}

impl<'a, B: Backend> Args<'a, B> {
    pub(crate) fn new(backend: &'a B, call: &'a Value, tensors: &'a HashMap<&'a str, B::Tensor>) -> Self {
        Args { backend, call, tensors, read: RefCell::default() }
    }

    pub(crate) fn refuse_unread(&self) -> Answer<()> {
        let is_heeded = |name: &String| self.read.borrow().contains(name) || self.is_default(name);
        match self.call["args"].as_object().into_iter().flatten().find(|(name, _)| !is_heeded(name)) {
            Some((name, _)) => lacks(&format!("the argument '{name}' of {}", text(&self.call["function"]))),
            None => Ok(()),
        }
    }

    pub(crate) fn operand(&self, value: &Value) -> Answer<B::Tensor> {
        match value.get("ref") {
            Some(name) => look_up(self.tensors, name).cloned(),
            None => self.backend.tensor(Data::constant(value)?, false),
        }
    }

    /// The argument as JSON.
    pub fn value(&self, name: &str) -> &'a Value {
        self.read.borrow_mut().insert(name.into());
        self.call["args"].get(name).unwrap_or_else(|| panic!("the call has no argument '{name}'"))
    }

    pub fn is_default(&self, name: &str) -> bool {
        items(&self.call["defaults"]).iter().any(|default| default == name)
    }

    /// Reads an argument that may be None, as in `args.optional("bias", Args::tensor)`.
    pub fn optional<T>(&self, name: &str, read: impl FnOnce(&Self, &str) -> Answer<T>) -> Answer<Option<T>> {
        (!self.value(name).is_null()).then(|| read(self, name)).transpose()
    }

    /// An input, an earlier result, or a constant.
    pub fn tensor(&self, name: &str) -> Answer<B::Tensor> {
        self.operand(self.value(name))
    }

    pub fn tensors(&self, name: &str) -> Answer<Vec<B::Tensor>> {
        self.value(name).as_array().map_or_else(
            || lacks(&format!("one tensor for '{name}'")),
            |list| list.iter().map(|item| self.operand(item)).collect(),
        )
    }

    pub fn number(&self, name: &str) -> Answer<f64> {
        number(self.value(name)).or_else(|_| self.refuse(name))
    }

    pub fn int(&self, name: &str) -> Answer<i64> {
        self.value(name).as_i64().map_or_else(|| self.refuse(name), Ok)
    }

    pub fn size(&self, name: &str) -> Answer<usize> {
        self.int(name)?.try_into().or_else(|_| self.refuse(name))
    }

    /// A list of integers, or a lone one as a list of one.
    pub fn ints(&self, name: &str) -> Answer<Vec<i64>> {
        items(self.value(name)).iter().map(|item| item.as_i64().map_or_else(|| self.refuse(name), Ok)).collect()
    }

    pub fn sizes(&self, name: &str) -> Answer<Vec<usize>> {
        self.ints(name)?.into_iter().map(|size| size.try_into().or_else(|_| self.refuse(name))).collect()
    }

    /// A size for each of `N` axes. A lone one stands for all.
    pub fn per_axis<const N: usize>(&self, name: &str) -> Answer<[usize; N]> {
        match self.sizes(name)?[..] {
            [size] => Ok([size; N]),
            ref sizes => sizes.try_into().or_else(|_| self.refuse(name)),
        }
    }

    /// The (before, after) of each axis, from NumPy's `pad_width`.
    pub fn widths(&self, name: &str, rank: usize) -> Answer<Vec<(usize, usize)>> {
        let Data { shape, values, .. } = Data::constant(self.value(name))?;
        need(values.iter().all(|&width| width >= 0.0), "negative widths")?;
        let (rows, columns) = match shape[..] {
            [] => (1, 1),
            [columns] => (1, columns),
            [rows, columns] => (rows, columns),
            _ => return self.refuse(name),
        };
        if ![1, rank].contains(&rows) || ![1, 2].contains(&columns) {
            return self.refuse(name);
        }
        let width = |axis: usize, side: usize| values[axis % rows * columns + side % columns] as usize;
        Ok((0..rank).map(|axis| (width(axis, 0), width(axis, 1))).collect())
    }

    pub fn flag(&self, name: &str) -> Answer<bool> {
        self.value(name).as_bool().map_or_else(|| self.refuse(name), Ok)
    }

    pub fn text(&self, name: &str) -> Answer<&'a str> {
        self.value(name).as_str().map_or_else(|| self.refuse(name), Ok)
    }

    /// The kind of a dtype.
    pub fn kind(&self, name: &str) -> Answer<Kind> {
        let value = self.value(name);
        Kind::of(text(value.get("dtype").unwrap_or(value)), self.backend.dtype())
    }

    /// An axis, counted from the front.
    pub fn axis(&self, name: &str, rank: usize) -> Answer<usize> {
        crate::shapes::position(self.int(name)?, rank)
    }

    /// Axes, counted from the front. None stands for all.
    pub fn axes(&self, name: &str, rank: usize) -> Answer<Vec<usize>> {
        match self.optional(name, Self::ints)? {
            Some(axes) => axes.into_iter().map(|axis| crate::shapes::position(axis, rank)).collect(),
            None => Ok((0..rank).collect()),
        }
    }

    /// Skips the case, because the backend has no such value of this argument.
    pub fn refuse<T>(&self, name: &str) -> Answer<T> {
        let value = self.value(name);
        let shown = if value.get("ref").is_some() { "a tensor".into() } else { value.to_string() };
        lacks(&format!("{shown} for '{name}' of {}", text(&self.call["function"])))
    }
}

pub(crate) fn look_up<'a, T>(tensors: &'a HashMap<&str, T>, name: &Value) -> Answer<&'a T> {
    tensors.get(text(name)).ok_or_else(|| Refusal::Error(format!("no tensor is called {name}")))
}
