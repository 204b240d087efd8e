//! Runs gaudit's specs on the autograd of entrenar, whose tensors are flat vectors of float32.

use entrenar::autograd::{self as ops, Tensor};
use gaudit_protocol::{Answer, Args, Backend, Data, Kind, lacks, need};

#[derive(Clone)]
struct Shaped {
    flat: Tensor,
    shape: Vec<usize>,
}

struct Entrenar;

impl Backend for Entrenar {
    type Tensor = Shaped;

    fn dtype(&self) -> &str {
        "float32"
    }

    fn tensor(&self, data: Data, is_tracked: bool) -> Answer<Shaped> {
        need(data.kind == Kind::Float, "indices, masks and complex numbers")?;
        Ok(Shaped { flat: Tensor::from_vec(narrow(&data), is_tracked), shape: data.shape })
    }

    fn data(&self, x: &Shaped) -> Answer<Data> {
        Ok(widen(x.flat.data(), &x.shape))
    }

    fn call(&self, function: &str, args: &Args<Self>) -> Answer<Vec<Shaped>> {
        let unary = |apply: &dyn Fn(&Tensor) -> Tensor| args.tensor("x").map(|x| (apply(&x.flat), x.shape));
        let binary = |apply: &dyn Fn(&Tensor, &Tensor) -> Tensor| -> Answer<_> {
            let (a, b) = (args.tensor("a")?, args.tensor("b")?);
            need(a.shape == b.shape, "broadcasting")?;
            Ok((apply(&a.flat, &b.flat), a.shape))
        };
        let matrix = |name| match args.tensor(name)? {
            Shaped { flat, shape } if shape.len() == 2 => Ok((flat, shape[0], shape[1])),
            _ => lacks("a tensor that is not a matrix"),
        };
        let one_row = || need(args.tensor("x")?.shape.len() == 1, "more than one row");
        let (flat, shape) = match function {
            "add" => binary(&ops::add)?,
            "mul" => binary(&ops::mul)?,
            "scale" => args.number("factor").and_then(|factor| unary(&|x| ops::scale(x, factor as f32)))?,
            "add_scaled" => args.number("factor").and_then(|by| binary(&|a, b| ops::add_scaled(a, b, by as f32)))?,
            "sum" => (ops::sum(&args.tensor("x")?.flat), vec![]),
            "relu" => unary(&ops::relu)?,
            "silu" => unary(&ops::swish)?,
            "gelu" if args.text("approximate")? == "tanh" => unary(&ops::gelu)?,
            "softmax" => one_row().and(args.axis("axis", 1)).and_then(|_| unary(&ops::softmax))?,
            "layer_norm" => {
                one_row().and(args.sizes("normalized_shape"))?;
                let (weight, bias, eps) = (args.tensor("weight")?, args.tensor("bias")?, args.number("eps")? as f32);
                unary(&|x| ops::layer_norm(x, &weight.flat, &bias.flat, eps))?
            }
            "transpose" => {
                let (x, rows, columns) = matrix("x")?;
                (ops::transpose_tracked(&x, rows, columns), vec![columns, rows])
            }
            "matmul" => {
                let ((a, rows, inner), (b, _, columns)) = (matrix("a")?, matrix("b")?);
                (ops::matmul(&a, &b, rows, inner, columns), vec![rows, columns])
            }
            "scaled_dot_product_attention" => {
                let ((q, rows, width), (k, keys, _), (v, _, columns)) =
                    (matrix("query")?, matrix("key")?, matrix("value")?);
                need(rows == keys, "more or fewer keys than queries")?;
                let attend = if args.flag("is_causal")? { ops::attention_causal } else { ops::attention };
                (attend(&q, &k, &v, rows, width, keys, columns), vec![rows, columns])
            }
            _ => return lacks(&format!("the function '{function}'")),
        };
        Ok(vec![Shaped { flat, shape }])
    }

    fn gradients(&self, seeds: &[(&Shaped, Data)], wrt: &[&Shaped]) -> Answer<Vec<Option<Data>>> {
        let [(output, upstream)] = seeds else { return lacks("several outputs") };
        // Each tensor keeps its gradient, and a second pass is meant to add to it.
        need(wrt.iter().all(|x| x.flat.grad().is_none()), "a second backward pass")?;
        ops::backward(&mut output.flat.clone(), Some(narrow(upstream).into()));
        Ok(wrt.iter().map(|x| x.flat.grad().map(|gradient| widen(&gradient, &x.shape))).collect())
    }
}

fn narrow(data: &Data) -> Vec<f32> {
    data.values.iter().map(|&value| value as f32).collect()
}

fn widen<'a>(values: impl IntoIterator<Item = &'a f32>, shape: &[usize]) -> Data {
    Data { kind: Kind::Float, shape: shape.to_vec(), values: values.into_iter().map(|&value| value.into()).collect() }
}

fn main() -> std::io::Result<()> {
    gaudit_protocol::serve(|| Entrenar)
}
