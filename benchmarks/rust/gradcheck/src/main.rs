//! With no argument, serves the kernels to gaudit. Given a spec in JSON, prints gradcheck's verdict on each case.
//!
//! A case is named `FUNCTION, FAULT, SHAPE`.

mod kernels;

use burn::tensor::{Device, Tensor, TensorData};
use gradcheck::adapters::burn::Burn;
use gradcheck::{Config, Verdict};
use serde_json::{Value, json};
use std::error::Error;

type Outcome = Result<(), Box<dyn Error>>;

fn kernel(name: &str) -> impl Fn(Tensor<2>) -> Tensor<2> {
    let parts: Vec<&str> = name.split(", ").collect();
    move |x| kernels::planted(parts[0], parts[1], x)
}

fn read(tensor: &Value) -> Result<Tensor<2>, Box<dyn Error>> {
    let values: Vec<f32> = serde_json::from_value(tensor["data"].clone())?;
    let shape: Vec<usize> = serde_json::from_value(tensor["shape"].clone())?;
    Ok(Tensor::from_data(TensorData::new(values, shape), &Device::flex().autodiff()))
}

fn write(tensor: Tensor<2>) -> Value {
    json!({ "shape": tensor.dims(), "data": tensor.into_data().iter::<f64>().collect::<Vec<_>>() })
}

/// It runs the kernel that the case names, and no graph. So it needs none of the protocol's crate.
fn serve() -> Outcome {
    for line in std::io::stdin().lines() {
        let request: Value = line?.parse()?;
        let x = read(&request["inputs"]["x"])?.require_grad();
        let y = kernel(request["name"].as_str().unwrap_or_default())(x.clone());
        let mut reply = json!({ "id": request["id"], "output": write(y.clone()) });
        if !request["upstream"].is_null() {
            let found = (y * read(&request["upstream"])?).sum().backward();
            reply["grad"] = json!({ "x": x.grad(&found).map(write) });
        }
        println!("{reply}");
    }
    Ok(())
}

/// Checks each case of a spec at gradcheck's defaults, as it is and with the output weighted.
fn check(path: &str) -> Outcome {
    gradcheck::assert_detects_wrong_gradient::<Burn<2>>();
    let spec: Value = std::fs::read_to_string(path)?.parse()?;
    for case in spec["cases"].as_array().into_iter().flatten() {
        let name = case["name"].as_str().unwrap_or_default();
        let rows: Vec<Vec<f64>> = serde_json::from_value(case["inputs"]["x"]["value"].clone())?;
        let verdict = |function: &dyn Fn(Tensor<2>) -> Tensor<2>| {
            let (shape, config) = ([rows.len(), rows[0].len()], Config::f32_defaults());
            match gradcheck::gradcheck::<Burn<2>, _>(name, &rows.concat(), &shape, function, &config).verdict {
                Verdict::Pass => "pass",
                Verdict::Unchecked(_) => "inconclusive",
                _ => "fail",
            }
        };
        let weighted = |x| {
            let y = kernel(name)(x);
            let weights: Vec<f32> = (0..y.shape().num_elements()).map(|i| (1.0 + i as f32).sin()).collect();
            y.clone() * Tensor::from_data(TensorData::new(weights, y.dims()), &y.device())
        };
        println!("{}", json!({ "name": name, "plain": verdict(&kernel(name)), "weighted": verdict(&weighted) }));
    }
    Ok(())
}

fn main() -> Outcome {
    std::env::args().nth(1).map_or_else(serve, |path| check(&path))
}
