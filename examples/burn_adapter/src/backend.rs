//! burn's tensors and its backward pass.

use crate::value::Value;
use crate::{elementwise, fourier, indexing, linalg, losses, movement, networks, reductions};
use burn::tensor::{Bool, DType, Device, Int, Tensor, TensorData};
use gaudit_protocol::{Answer, Backend, Data, Kind, Layout, Refusal, catch_panic, lacks, need, shapes};

pub type Args<'a> = gaudit_protocol::Args<'a, Burn>;

/// What burn's panics say where it lacks something, such as a second backward pass through one graph.
const LACKING: [&str; 4] =
    ["not implemented", "not yet implemented", "backward is not supported", "does not support retain_graph"];

pub struct Burn {
    pub device: Device,
}

impl Backend for Burn {
    type Tensor = Value;

    fn dtype(&self) -> &str {
        "float32"
    }

    fn tensor(&self, data: Data, is_tracked: bool) -> Answer<Value> {
        let is_complex = data.kind == Kind::Complex;
        let shape = if is_complex { [data.shape, vec![2]].concat() } else { data.shape };
        let (rank, device) = (shape.len(), &self.device);
        let values = TensorData::new(data.values, shapes::with_rank(&shape, 1));
        let value: Value = ranked!(rank, D => match data.kind {
            Kind::Int => Tensor::<D, Int>::from_data(values, device).into(),
            Kind::Bool => Tensor::<D, Bool>::from_data(values.convert::<bool>(), device).into(),
            _ => Tensor::<D>::from_data(values, (device, DType::F32)).set_require_grad(is_tracked).into(),
        });
        Ok(value.scalar_if(rank == 0).complex_if(is_complex))
    }

    fn data(&self, value: &Value) -> Answer<Data> {
        let real = value.as_pairs();
        let data = kinded!(real.kind, K => ranked!(real.rank(), D => real.typed::<D, K>().into_data()));
        Ok(Data { kind: value.kind, shape: value.shape.clone(), values: data.iter::<f64>().collect() })
    }

    fn call(&self, function: &str, args: &Args) -> Answer<Vec<Value>> {
        skip_what_it_lacks(|| {
            match function {
                "zeros" | "ones" => return Ok(vec![self.constant(function, &args.sizes("shape")?)?]),
                "split" => return movement::split(args),
                "qr" => return linalg::qr(args),
                _ => {}
            }
            let tables = [
                elementwise::call,
                reductions::call,
                movement::call,
                indexing::call,
                linalg::call,
                networks::call,
                losses::call,
                fourier::call,
            ];
            for table in tables {
                if let Some(result) = table(function, args)? {
                    return Ok(vec![result]);
                }
            }
            lacks(&format!("the function '{function}'"))
        })
    }

    fn gradients(&self, seeds: &[(&Value, Data)], wrt: &[&Value]) -> Answer<Vec<Option<Data>>> {
        // burn starts a backward pass from ones, so the upstreams go in as factors.
        let mut loss = Tensor::<1>::zeros([1], &self.device);
        for (output, upstream) in seeds {
            let (output, upstream) = (output.as_pairs(), self.tensor(upstream.clone(), false)?.as_pairs());
            loss = loss + ranked!(output.rank(), D => (output.float::<D>() * upstream.float::<D>()).sum());
        }
        if !loss.is_tracked() {
            return Ok(vec![None; wrt.len()]);
        }
        let found = skip_what_it_lacks(|| Ok(loss.backward()))?;
        let read = |input: &&Value| {
            let real = input.as_pairs();
            let Some(gradient) = ranked!(real.rank(), D => real.float::<D>().grad(&found).map(Value::from)) else {
                return Ok(None);
            };
            let is_scalar = real.rank() == 0 && gradient.shape == [1]; // A wrong shape stays, for gaudit to see.
            self.data(&gradient.scalar_if(is_scalar).complex_if(input.kind == Kind::Complex)).map(Some)
        };
        wrt.iter().map(read).collect()
    }

    fn lay_out(&self, x: &Value, layout: &Layout) -> Answer<Value> {
        need(x.kind != Kind::Complex, "a layout of complex numbers")?;
        match layout {
            Layout::Permuted(order) => {
                let turned = x.permute(order)?;
                let copy = turned.reshape(&[x.shape.iter().product()])?.reshape(&turned.shape)?;
                copy.permute(&shapes::inverse(order))
            }
            Layout::Strided => {
                let column = x.reshape(&[&x.shape[..], &[1]].concat())?;
                let pairs = moving!(|column| Tensor::cat(vec![column.clone(), column.ones_like()], D - 1));
                moving!(|pairs| pairs.narrow(D - 1, 0, 1)).reshape(&x.shape)
            }
        }
    }
}

impl Burn {
    fn constant(&self, function: &str, shape: &[usize]) -> Answer<Value> {
        let sizes = shapes::with_rank(shape, 1);
        let value: Value = ranked!(shape.len(), D => match function {
            "zeros" => Tensor::<D>::zeros(sizes, &self.device).into(),
            _ => Tensor::<D>::ones(sizes, &self.device).into(),
        });
        Ok(value.scalar_if(shape.is_empty()))
    }
}

fn skip_what_it_lacks<T>(run: impl FnOnce() -> Answer<T>) -> Answer<T> {
    match catch_panic(run) {
        Err(Refusal::Error(message)) if LACKING.iter().any(|words| message.contains(words)) => lacks(&message),
        outcome => outcome,
    }
}
