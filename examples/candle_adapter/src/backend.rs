//! candle's tensors and its backward pass.

use crate::{elementwise, movement, networks, reductions};
use candle_core::{DType, Device, Tensor, Var};
use gaudit_protocol::{Answer, Backend, Data, Kind, Layout, Refusal, lacks, shapes};

pub type Args<'a> = gaudit_protocol::Args<'a, Candle>;

pub struct Candle {
    /// Whether to use candle-nn's fused softmax and norms, in place of those made of other operators.
    pub is_fused: bool,
}

impl Backend for Candle {
    type Tensor = Tensor;

    fn dtype(&self) -> &str {
        "float32"
    }

    fn tensor(&self, data: Data, is_tracked: bool) -> Answer<Tensor> {
        let dtype = dtype(data.kind)?;
        let tensor = Tensor::from_vec(data.values, data.shape, &Device::Cpu)?.to_dtype(dtype)?;
        Ok(if is_tracked { Var::from_tensor(&tensor)?.into_inner() } else { tensor })
    }

    fn data(&self, tensor: &Tensor) -> Answer<Data> {
        let kind = match tensor.dtype() {
            DType::U8 => Kind::Bool,
            dtype if dtype.is_int() => Kind::Int,
            _ => Kind::Float,
        };
        let values = tensor.flatten_all()?.to_dtype(DType::F64)?.to_vec1()?;
        Ok(Data { kind, shape: tensor.dims().to_vec(), values })
    }

    fn call(&self, function: &str, args: &Args) -> Answer<Vec<Tensor>> {
        if function == "split" {
            return movement::split(args);
        }
        if self.is_fused
            && let Some(result) = networks::call_fused(function, args)?
        {
            return Ok(vec![result]);
        }
        for table in [elementwise::call, reductions::call, movement::call, networks::call] {
            // Some of candle's operators refuse a layout, and say so.
            if let Some(result) = skip_if(table(function, args), &["only supports contiguous", "non-contiguous"])? {
                return Ok(vec![result]);
            }
        }
        lacks(&format!("the function '{function}'"))
    }

    fn gradients(&self, seeds: &[(&Tensor, Data)], wrt: &[&Tensor]) -> Answer<Vec<Option<Data>>> {
        // candle starts a backward pass from ones, so the upstreams go in as factors.
        let mut loss = Tensor::new(0f32, &Device::Cpu)?;
        for (output, upstream) in seeds {
            loss = (loss + output.mul(&self.tensor(upstream.clone(), false)?)?.sum_all()?)?;
        }
        let found =
            skip_if(loss.backward().map_err(Refusal::from), &["backward not supported", "backward is not supported"])?;
        wrt.iter().map(|input| found.get(input).map(|gradient| self.data(gradient)).transpose()).collect()
    }

    fn lay_out(&self, x: &Tensor, layout: &Layout) -> Answer<Tensor> {
        Ok(match layout {
            Layout::Permuted(order) => x.permute(order.clone())?.contiguous()?.permute(shapes::inverse(order))?,
            Layout::Strided => Tensor::stack(&[x, &x.ones_like()?], x.rank())?.contiguous()?.get_on_dim(x.rank(), 0)?,
        })
    }
}

pub fn dtype(kind: Kind) -> Answer<DType> {
    match kind {
        Kind::Float => Ok(DType::F32),
        Kind::Int => Ok(DType::I64),
        Kind::Bool => Ok(DType::U8),
        Kind::Complex => lacks("complex numbers"),
    }
}

/// An argument as float32. candle never promotes a dtype by itself.
pub fn float(args: &Args, name: &str) -> Answer<Tensor> {
    Ok(args.tensor(name)?.to_dtype(DType::F32)?)
}

/// An argument as indices. candle has no negative ones.
pub fn indices(args: &Args, name: &str) -> Answer<Tensor> {
    as_indices(&args.tensor(name)?)
}

pub fn as_indices(tensor: &Tensor) -> Answer<Tensor> {
    if tensor.dtype() == DType::U8 {
        return lacks("a mask as an index");
    }
    let tensor = tensor.to_dtype(DType::I64)?;
    let is_negative = tensor.flatten_all()?.to_vec1::<i64>()?.iter().any(|&index| index < 0);
    if is_negative { lacks("negative indices") } else { Ok(tensor) }
}

/// Turns an error with any of these words into a skip.
fn skip_if<T>(outcome: Answer<T>, phrases: &[&str]) -> Answer<T> {
    match outcome {
        Err(Refusal::Error(message)) if phrases.iter().any(|words| message.contains(words)) => lacks(&message),
        outcome => outcome,
    }
}
