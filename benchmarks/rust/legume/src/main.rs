//! Runs gaudit's specs on `gather_rows` and `index_add_rows` of legume-numeric, which are custom operators for candle.

use gaudit_protocol::{Answer, Args, Backend, Data, Kind, Layout, lacks, need, shapes};
use legume_numeric::candle::fast_index::{gather_rows, index_add_rows};
use legume_numeric::candle_core::{DType, Device, Tensor, Var};

struct Legume;

impl Backend for Legume {
    type Tensor = Tensor;

    fn dtype(&self) -> &str {
        "float32"
    }

    fn tensor(&self, data: Data, is_tracked: bool) -> Answer<Tensor> {
        let dtype = match data.kind {
            Kind::Float => DType::F32,
            Kind::Int if data.values.iter().all(|&id| id >= 0.0) => DType::U32,
            _ => return lacks("negative ids, masks and complex numbers"),
        };
        let tensor = Tensor::from_vec(data.values, data.shape, &Device::Cpu)?.to_dtype(dtype)?;
        Ok(if is_tracked { Var::from_tensor(&tensor)?.into_inner() } else { tensor })
    }

    fn data(&self, x: &Tensor) -> Answer<Data> {
        let values = x.flatten_all()?.to_dtype(DType::F64)?.to_vec1()?;
        Ok(Data { kind: Kind::Float, shape: x.dims().to_vec(), values })
    }

    fn call(&self, function: &str, args: &Args<Self>) -> Answer<Vec<Tensor>> {
        let ranked = |name, ranks: &[usize]| {
            let x = args.tensor(name)?;
            need(ranks.contains(&x.rank()), &format!("rank {} for '{name}'", x.rank())).map(|()| x)
        };
        Ok(vec![match function {
            "gather_rows" => gather_rows(&ranked("table", &[1, 2])?, &ranked("ids", &[1])?)?,
            "index_add_rows" => index_add_rows(&ranked("dst", &[2])?, &ranked("ids", &[1])?, &ranked("src", &[2])?)?,
            _ => return lacks(&format!("the function '{function}'")),
        }])
    }

    fn gradients(&self, seeds: &[(&Tensor, Data)], wrt: &[&Tensor]) -> Answer<Vec<Option<Data>>> {
        let mut loss = Tensor::new(0f32, &Device::Cpu)?;
        for (output, upstream) in seeds {
            loss = (loss + output.mul(&self.tensor(upstream.clone(), false)?)?.sum_all()?)?;
        }
        let found = loss.backward()?;
        wrt.iter().map(|x| found.get(x).map(|gradient| self.data(gradient)).transpose()).collect()
    }

    fn lay_out(&self, x: &Tensor, layout: &Layout) -> Answer<Tensor> {
        let Layout::Permuted(order) = layout else { return lacks("gaps between elements") };
        Ok(x.permute(order.clone())?.contiguous()?.permute(shapes::inverse(order))?)
    }
}

fn main() -> std::io::Result<()> {
    gaudit_protocol::serve(|| Legume)
}
