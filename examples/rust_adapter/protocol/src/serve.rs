//! One line of JSON in, one line out.

use crate::args::look_up;
use crate::data::{items, text};
use crate::{catch_panic, need, Answer, Args, Backend, Data, Layout, Refusal};
use serde_json::{json, Map, Value};
use std::collections::{HashMap, HashSet};
use std::io::{stdin, stdout, Write};

/// Answers requests until standard input closes.
pub fn serve<B: Backend>(new_backend: impl Fn() -> B) -> std::io::Result<()> {
    std::panic::set_hook(Box::new(|_| {})); // The message of a panic goes into the answer.
    for line in stdin().lines() {
        let request: Value = line?.parse()?;
        let mut reply = match catch_panic(|| answer(new_backend(), &request)) {
            Ok(reply) => reply,
            Err(Refusal::Unsupported(reason)) => json!({ "unsupported": reason }),
            Err(Refusal::Error(reason)) => json!({ "error": reason }),
        };
        reply["id"] = request["id"].clone();
        reply["heeded"] = true.into();
        stdout().write_all(format!("{reply}\n").as_bytes())?; // Rust flushes at the newline.
    }
    Ok(())
}

fn answer<B: Backend>(mut backend: B, request: &Value) -> Answer<Value> {
    need(!request["graph"].is_null(), "a case with no graph")?;
    if let Some(device) = request["device"].as_str() {
        backend.use_device(device)?;
    }
    if let Some(count) = request["threads"].as_u64() {
        backend.use_threads(count as usize)?;
    }
    let pass = Pass::forward(&backend, request, &request["inputs"])?;
    let outputs = pass.outputs.iter().map(|output| Ok(backend.data(output)?.encode())).collect::<Answer<Vec<_>>>()?;
    let mut reply = json!({});
    reply["output"] = outputs.into();
    if !request["upstream"].is_null() {
        let (mut gradients, mut sent) = (Map::new(), HashSet::new());
        for (name, found) in items(&request["wrt"]).iter().map(text).zip(backward_in_order(&pass, request)?) {
            // A tensor with several names gives its gradient under the first.
            let found = found.filter(|_| sent.insert(original(request, name)));
            gradients.insert(name.into(), found.map(Data::encode).into());
        }
        reply["grad"] = gradients.into();
    }
    Ok(reply)
}

/// The input that this one is an alias of, or itself.
fn original<'a>(request: &'a Value, name: &'a str) -> &'a str {
    request["aliases"][name].as_str().unwrap_or(name)
}

/// Runs the request's backward pass, before or after the other call that it names.
fn backward_in_order<B: Backend>(pass: &Pass<B>, request: &Value) -> Answer<Vec<Option<Data>>> {
    let other = &request["other"];
    let other_pass = || Pass::forward(pass.backend, request, &other["inputs"]);
    match other["order"].as_str() {
        None => {}
        Some("twice") => drop(pass.backward(&other["upstream"])?),
        Some("last") => drop(other_pass()?.backward(&other["upstream"])?),
        Some("between") => drop(other_pass()?),
        Some("first") => {
            let other_pass = other_pass()?;
            let gradients = pass.backward(&request["upstream"])?;
            other_pass.backward(&other["upstream"])?;
            return Ok(gradients);
        }
        Some(order) => return crate::lacks(&format!("the order '{order}'")),
    }
    pass.backward(&request["upstream"])
}

/// A forward pass through the request's graph.
struct Pass<'a, B: Backend> {
    backend: &'a B,
    wrt: Vec<B::Tensor>,
    outputs: Vec<B::Tensor>,
}

impl<'a, B: Backend> Pass<'a, B> {
    fn forward(backend: &'a B, request: &Value, inputs: &Value) -> Answer<Self> {
        let wanted: Vec<&str> = items(&request["wrt"]).iter().map(|name| original(request, text(name))).collect();
        let given = || inputs.as_object().into_iter().flatten().filter(|(_, input)| !input.is_null());

        let (mut leaves, mut tensors) = (HashMap::new(), HashMap::new());
        for (name, input) in given().filter(|(name, _)| original(request, name) == *name) {
            let leaf = backend.tensor(Data::decode(input, backend.dtype())?, wanted.contains(&name.as_str()))?;
            let view = Layout::of(input)?.map_or(Ok(leaf.clone()), |layout| backend.lay_out(&leaf, &layout))?;
            leaves.insert(name.as_str(), leaf);
            tensors.insert(name.as_str(), view);
        }
        for (name, _) in given() {
            tensors.insert(name, look_up(&tensors, &original(request, name).into())?.clone());
        }

        for call in request["graph"].as_array().into_iter().flatten() {
            let args = Args::new(backend, call, &tensors);
            let results = catch_panic(|| backend.call(text(&call["function"]), &args));
            if !matches!(results, Err(Refusal::Unsupported(_))) {
                args.refuse_unread()?; // To ignore an argument may also be why the call failed.
            }
            tensors.extend(items(&call["results"]).iter().map(text).zip(results?));
        }

        let wrt = wanted.into_iter().map(|name| look_up(&leaves, &name.into()).cloned()).collect::<Answer<_>>()?;
        let outputs = items(&request["outputs"]).iter().map(|name| look_up(&tensors, name).cloned());
        Ok(Pass { backend, wrt, outputs: outputs.collect::<Answer<_>>()? })
    }

    fn backward(&self, upstreams: &Value) -> Answer<Vec<Option<Data>>> {
        let mut seeds = vec![];
        for (output, upstream) in self.outputs.iter().zip(items(upstreams)).filter(|(_, given)| !given.is_null()) {
            need(upstream["layout"].is_null(), "a layout of the upstream")?;
            seeds.push((output, Data::decode(upstream, self.backend.dtype())?));
        }
        self.backend.gradients(&seeds, &self.wrt.iter().collect::<Vec<_>>())
    }
}
