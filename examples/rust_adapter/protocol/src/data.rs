//! Tensors as they travel.

use crate::{lacks, need, Answer};
use serde_json::{json, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Float,
    Int,
    Bool,
    /// Each number takes two of `values`: its real part, and then its imaginary one.
    Complex,
}

/// A tensor's values, flat and row-major.
#[derive(Clone, Debug)]
pub struct Data {
    pub kind: Kind,
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

pub enum Layout {
    /// Dense, with the axes stored in this order. The last has stride 1.
    Permuted(Vec<usize>),
    /// Every second element of the last axis.
    Strided,
}

impl Data {
    /// Reads an input or an upstream. `float` is the one floating-point dtype that is served.
    pub(crate) fn decode(tensor: &Value, float: &str) -> Answer<Data> {
        let kind = Kind::of(text(&tensor["dtype"]), float)?;
        let shape = items(&tensor["shape"]).iter().map(|size| Ok(number(size)? as usize)).collect::<Answer<_>>()?;
        let values: Vec<f64> = items(&tensor["data"]).iter().flat_map(items).map(number).collect::<Answer<_>>()?;
        need(kind != Kind::Int || values.iter().all(|value| value.abs() < 2f64.powi(53)), "integers beyond 2^53")?;
        Ok(Data { kind, shape, values })
    }

    /// Reads a number or a nested list that is written in the graph. A lone number counts as floating-point.
    pub(crate) fn constant(value: &Value) -> Answer<Data> {
        let (mut shape, mut level) = (vec![], vec![value]);
        while let Some(Value::Array(row)) = level.first() {
            shape.push(row.len());
            level = level.into_iter().flat_map(items).collect();
        }
        let kind = if level.iter().all(|item| item.is_boolean()) && !level.is_empty() {
            Kind::Bool
        } else if level.iter().all(|item| item.is_i64()) && !shape.is_empty() {
            Kind::Int
        } else {
            Kind::Float
        };
        Ok(Data { kind, shape, values: level.into_iter().map(number).collect::<Answer<_>>()? })
    }

    pub(crate) fn encode(self) -> Value {
        // serde_json would write null for a number that is not finite.
        let spell = |value: f64| if value.is_finite() { json!(value) } else { json!(value.to_string().to_lowercase()) };
        let numbers: Vec<Value> = self.values.into_iter().map(spell).collect();
        let mut tensor = json!({ "shape": self.shape });
        tensor["data"] = if self.kind == Kind::Complex { numbers.chunks(2).collect() } else { numbers.into() };
        match self.kind {
            Kind::Int => tensor["dtype"] = "int64".into(),
            Kind::Bool => tensor["dtype"] = "bool".into(),
            Kind::Float | Kind::Complex => {}
        }
        tensor
    }
}

impl Kind {
    pub(crate) fn of(dtype: &str, float: &str) -> Answer<Kind> {
        match dtype {
            "bool" => Ok(Kind::Bool),
            "int64" | "int32" => Ok(Kind::Int),
            "complex64" if float == "float32" => Ok(Kind::Complex),
            "complex128" if float == "float64" => Ok(Kind::Complex),
            _ if dtype == float => Ok(Kind::Float),
            _ => lacks(&format!("the dtype {dtype}")),
        }
    }
}

impl Layout {
    pub(crate) fn of(tensor: &Value) -> Answer<Option<Layout>> {
        let rank = items(&tensor["shape"]).len();
        match tensor["layout"].as_str() {
            None => Ok(None),
            Some("transposed") => Ok(Some(Layout::Permuted((0..rank).rev().collect()))),
            Some("channels-last") if rank > 2 => {
                Ok(Some(Layout::Permuted([0].into_iter().chain(2..rank).chain([1]).collect())))
            }
            Some("strided") if rank > 0 => Ok(Some(Layout::Strided)),
            Some(other) => lacks(&format!("the layout '{other}'")),
        }
    }
}

/// The items of a list, or a lone value as a list of one.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn number(value: &Value) -> Answer<f64> {
    let found = match value {
        Value::Bool(truth) => Some(u8::from(*truth).into()),
        Value::String(name) => name.parse().ok(), // "nan", "inf" or "-inf".
        _ => value.as_f64(),
    };
    found.map_or_else(|| lacks(&format!("{value} in place of a number")), Ok)
}
