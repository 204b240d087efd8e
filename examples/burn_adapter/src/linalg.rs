//! Products and factors of matrices.

use crate::backend::Args;
use crate::value::{Value, fixed};
use burn::linalg;
use burn::tensor::{Tensor, module};
use gaudit_protocol::{Answer, need, shapes};

pub fn call(function: &str, args: &Args) -> Answer<Option<Value>> {
    let pair = || Ok::<_, gaudit_protocol::Refusal>((args.tensor("a")?, args.tensor("b")?));
    Ok(Some(match function {
        "matmul" => pair().and_then(|(a, b)| matmul(&a, &b))?,
        "outer" => linalg::outer::<1, 2, _>(fixed(args, "a")?, fixed(args, "b")?).into(),
        "cross" => {
            let ((a, b), axis) = (pair()?, args.optional("axis", Args::int)?);
            need(a.rank() == b.rank() || axis.is_none(), "an axis of tensors of two ranks")?;
            with_floats!(|a, b| a.cross(b, axis.unwrap_or(-1)))
        }
        "linear" => {
            let (x, weight, bias) = (args.tensor("x")?, fixed::<2>(args, "weight")?, args.optional("bias", fixed)?);
            with_floats!(|x| module::linear(x, weight.transpose(), bias))
        }
        "diagonal" => linalg::diag::<2, 1, _>(fixed(args, "x")?).into(),
        "trace" => Value::from(linalg::trace::<2, 1>(fixed(args, "x")?)).scalar_if(true),
        "det" => {
            let x = args.tensor("x")?;
            let stack = x.with_rank(3)?;
            let found: Value =
                ranked!(@among stack.rank(), D => linalg::det::<D, { D - 1 }, { D - 2 }>(stack.float()).into(), 3 4 5);
            found.scalar_if(x.rank() == 2)
        }
        "einsum" => einsum(args.text("equation")?, &args.tensors("operands")?)?,
        _ => return Ok(None),
    }))
}

pub fn qr(args: &Args) -> Answer<Vec<Value>> {
    let x = args.tensor("x")?;
    Ok(ranked!(x.rank(), D => {
        let (q, r) = linalg::qr(x.float::<D>(), true);
        match args.text("mode")? {
            "reduced" => vec![q.into(), r.into()],
            "r" => vec![r.into()],
            _ => return args.refuse("mode"),
        }
    }))
}

fn matmul(a: &Value, b: &Value) -> Answer<Value> {
    if a.rank() == 1 && b.rank() == 1 {
        return Ok(Value::from(a.float::<1>().dot(b.float())).scalar_if(true));
    }
    let (left, right) = (a, &if b.rank() == 1 { b.reshape(&[b.shape[0], 1])? } else { b.clone() });
    let product = with_floats!(|left, right| left.matmul(right));
    let added = [(a, 2), (b, 1)].into_iter().filter(|(x, _)| x.rank() == 1).map(|(_, back)| product.rank() - back);
    product.reshape(&shapes::reduced(&product.shape, &added.collect::<Vec<_>>(), false))
}

fn einsum(equation: &str, operands: &[Value]) -> Answer<Value> {
    // burn has to be told the rank of the result.
    let Some((left, right)) = equation.split_once("->") else { return gaudit_protocol::lacks("einsum with no '->'") };
    let labels = |term: &str| term.chars().filter(char::is_ascii_alphabetic).count();
    let unnamed = left.split(',').zip(operands).map(|(term, x)| x.rank().saturating_sub(labels(term))).max();
    let rank = labels(right) + if right.contains("...") { unnamed.unwrap_or(0) } else { 0 };
    let operands = operands.iter().map(|x| Ok(ranked!(x.rank(), D => x.float::<D>().into())));
    let operands = operands.collect::<Answer<Vec<_>>>()?;
    Ok(ranked!(rank, D => Value::from(Tensor::<D>::einsum(equation, operands))).scalar_if(rank == 0))
}
