//! gaudit's side of the adapter: one line of JSON in, one line out. Nothing here knows the framework.

use serde_json::{json, Map, Value};
use std::collections::HashMap;
use std::io::{stdin, stdout, Write};

/// A tensor as it travels: flat and row-major.
pub struct Data {
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

pub enum Refusal {
    /// The backend lacks a function, an argument or a dtype, and gaudit skips the case.
    Unsupported(String),
    /// The call failed. This is what a spec's `expect.error` matches.
    Error(String),
}

pub type Answer<T> = Result<T, Refusal>;

/// What a framework provides. Each request gets a fresh one.
pub trait Backend {
    type Tensor: Clone;

    /// `dtype` is None for a constant that is written in the graph.
    fn tensor(&mut self, data: Data, dtype: Option<&str>) -> Answer<Self::Tensor>;
    fn data(&self, tensor: &Self::Tensor) -> Data;
    /// The table of functions. `gaudit ops NAME` shows the arguments of each.
    fn call(&mut self, function: &str, args: &Args<Self::Tensor>) -> Answer<Vec<Self::Tensor>>;
    /// Pulls (output, upstream) pairs back to each of `wrt`. None means no gradient.
    fn gradients(&self, seeds: &[(&Self::Tensor, Data)], wrt: &[&Self::Tensor]) -> Vec<Option<Data>>;
}

/// The arguments of one call, by name. All are there, defaults included.
pub struct Args<'a, T> {
    values: &'a Value,
    tensors: &'a HashMap<&'a str, T>,
}

impl<T: Clone> Args<'_, T> {
    pub fn setting(&self, name: &str) -> &Value {
        &self.values[name]
    }

    /// A tensor argument: an input, an earlier result, or a plain number.
    pub fn tensor(&self, name: &str, backend: &mut impl Backend<Tensor = T>) -> Answer<T> {
        match self.setting(name) {
            Value::Object(reference) => look_up(self.tensors, &reference["ref"]).cloned(),
            Value::Array(_) => Err(Refusal::Unsupported(format!("a list for '{name}'"))),
            plain => backend.tensor(Data { shape: vec![], values: vec![number(plain)] }, None),
        }
    }

    /// Skips the case if any of these arguments, which the table ignores, is set.
    pub fn unset(&self, names: &[&str]) -> Answer<()> {
        match names.iter().find(|name| !self.setting(name).is_null()) {
            Some(name) => Err(Refusal::Unsupported(format!("the argument '{name}'"))),
            None => Ok(()),
        }
    }
}

/// Answers requests until standard input closes.
pub fn serve<B: Backend>(new_backend: impl Fn() -> B) -> std::io::Result<()> {
    for line in stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let mut reply = match answer(&mut new_backend(), &request) {
            Ok(reply) => reply,
            Err(Refusal::Unsupported(reason)) => json!({ "unsupported": reason }),
            Err(Refusal::Error(reason)) => json!({ "error": reason }),
        };
        reply["id"] = request["id"].clone();
        stdout().write_all(format!("{reply}\n").as_bytes())?; // Rust flushes at the newline.
    }
    Ok(())
}

fn answer<B: Backend>(backend: &mut B, request: &Value) -> Answer<Value> {
    if request["graph"].is_null() {
        return Err(Refusal::Unsupported("a case with no graph".into()));
    }
    // To ignore this would pass a check that was never made. A backend that has threads sets their number here.
    if !request["threads"].is_null() {
        return Err(Refusal::Unsupported("setting the number of threads".into()));
    }
    let mut tensors = HashMap::new();
    for (name, input) in request["inputs"].as_object().into_iter().flatten() {
        if !input.is_null() {
            tensors.insert(name.as_str(), backend.tensor(decode(input), input["dtype"].as_str())?);
        }
    }
    for call in items(&request["graph"]) {
        let args = Args { values: &call["args"], tensors: &tensors };
        let results = backend.call(text(&call["function"]), &args)?;
        tensors.extend(items(&call["results"]).iter().map(text).zip(results));
    }
    let named = |key| items(&request[key]).iter().map(|name| look_up(&tensors, name)).collect::<Answer<Vec<_>>>();
    let (outputs, wrt) = (named("outputs")?, named("wrt")?);

    let encoded: Vec<Value> = outputs.iter().map(|output| encode(backend.data(output))).collect();
    let mut reply = json!({ "output": encoded });
    if !request["upstream"].is_null() {
        let pairs = outputs.into_iter().zip(items(&request["upstream"]));
        let seeds: Vec<_> = pairs.filter(|(_, upstream)| !upstream.is_null()).map(|(y, u)| (y, decode(u))).collect();
        let gradients = backend.gradients(&seeds, &wrt).into_iter().map(|found| found.map_or(Value::Null, encode));
        let names = items(&request["wrt"]).iter().map(|name| text(name).to_owned());
        reply["grad"] = names.zip(gradients).collect::<Map<_, _>>().into();
    }
    Ok(reply)
}

fn look_up<'a, T>(tensors: &'a HashMap<&str, T>, name: &Value) -> Answer<&'a T> {
    tensors.get(text(name)).ok_or_else(|| Refusal::Error(format!("no tensor is called {name}")))
}

/// The items of a list, or a lone value as a list of one.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn number(value: &Value) -> f64 {
    match value {
        Value::Bool(truth) => u8::from(*truth).into(),
        Value::String(name) => name.parse().unwrap_or(f64::NAN), // "nan", "inf" or "-inf".
        _ => value.as_f64().unwrap_or(f64::NAN),
    }
}

fn decode(tensor: &Value) -> Data {
    Data {
        shape: items(&tensor["shape"]).iter().map(|size| number(size) as usize).collect(),
        values: items(&tensor["data"]).iter().map(number).collect(),
    }
}

/// serde_json would write null for a number that is not finite.
fn encode(data: Data) -> Value {
    let spell = |value: f64| if value.is_finite() { json!(value) } else { json!(value.to_string().to_lowercase()) };
    json!({ "shape": data.shape, "data": data.values.into_iter().map(spell).collect::<Vec<_>>() })
}
