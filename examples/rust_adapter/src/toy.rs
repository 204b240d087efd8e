//! A stand-in for your framework: reverse mode on a tape of scalars, with a short table of functions.

use gaudit_protocol::{lacks, need, Answer, Args, Backend, Data, Kind, Refusal};
use std::cell::RefCell;

#[derive(Clone)]
pub struct Tensor {
    shape: Vec<usize>,
    nodes: Vec<usize>, // Positions on the tape, row-major.
}

impl Tensor {
    fn read(&self, value: impl Fn(usize) -> f64) -> Data {
        let values = self.nodes.iter().map(|&node| value(node)).collect();
        Data { kind: Kind::Float, shape: self.shape.clone(), values }
    }
}

struct Node {
    value: f64,
    slopes: Vec<(usize, f64)>, // Each operand, and the derivative with respect to it.
}

pub struct Toy {
    dtype: &'static str,
    round: fn(f64) -> f64,
    tape: RefCell<Vec<Node>>,
}

impl Backend for Toy {
    type Tensor = Tensor;

    fn dtype(&self) -> &str {
        self.dtype
    }

    fn tensor(&self, data: Data, _is_tracked: bool) -> Answer<Tensor> {
        need(data.kind == Kind::Float, "indices, masks and complex numbers")?;
        let nodes = data.values.into_iter().map(|value| self.push(value, vec![])).collect();
        Ok(Tensor { shape: data.shape, nodes })
    }

    fn data(&self, tensor: &Tensor) -> Answer<Data> {
        Ok(tensor.read(|node| self.value(node)))
    }

    fn call(&self, function: &str, args: &Args<Self>) -> Answer<Vec<Tensor>> {
        let result = match function {
            "add" => self.binary(args, |a, b| (a + b, 1.0, 1.0)),
            "sub" => self.binary(args, |a, b| (a - b, 1.0, -1.0)),
            "mul" => self.binary(args, |a, b| (a * b, b, a)),
            "div" => self.binary(args, |a, b| (a / b, 1.0 / b, -a / b / b)),
            "neg" => self.unary(args, |x| (-x, -1.0)),
            "exp" => self.unary(args, |x| (x.exp(), x.exp())),
            "log" => self.unary(args, |x| (x.ln(), 1.0 / x)),
            "sin" => self.unary(args, |x| (x.sin(), x.cos())),
            "tanh" => self.unary(args, |x| (x.tanh(), x.cosh().powi(-2))),
            "sum" => self.sum(args),
            "transpose" => self.transpose(args),
            "matmul" => self.matmul(args),
            _ => lacks(&format!("the function '{function}'")),
        };
        Ok(vec![result?])
    }

    fn gradients(&self, seeds: &[(&Tensor, Data)], wrt: &[&Tensor]) -> Answer<Vec<Option<Data>>> {
        let tape = self.tape.borrow();
        let mut totals = vec![0.0; tape.len()];
        for (output, upstream) in seeds {
            for (&node, weight) in output.nodes.iter().zip(&upstream.values) {
                totals[node] += weight;
            }
        }
        for (position, node) in tape.iter().enumerate().rev() {
            let total = (self.round)(totals[position]);
            totals[position] = total;
            for &(operand, slope) in node.slopes.iter().filter(|_| total != 0.0) {
                totals[operand] += slope * total;
            }
        }
        Ok(wrt.iter().map(|tensor| Some(tensor.read(|node| totals[node]))).collect())
    }
}

impl Toy {
    pub fn new(dtype: &'static str, round: fn(f64) -> f64) -> Self {
        Toy { dtype, round, tape: RefCell::default() }
    }

    fn push(&self, value: f64, slopes: Vec<(usize, f64)>) -> usize {
        let mut tape = self.tape.borrow_mut();
        tape.push(Node { value: (self.round)(value), slopes });
        tape.len() - 1
    }

    fn value(&self, node: usize) -> f64 {
        self.tape.borrow()[node].value
    }

    /// `rule` gives the value and the slope.
    fn unary(&self, args: &Args<Self>, rule: fn(f64) -> (f64, f64)) -> Answer<Tensor> {
        let mut x = args.tensor("x")?;
        for node in &mut x.nodes {
            let (value, slope) = rule(self.value(*node));
            *node = self.push(value, vec![(*node, slope)]);
        }
        Ok(x)
    }

    /// `rule` gives the value and both slopes.
    fn binary(&self, args: &Args<Self>, rule: fn(f64, f64) -> (f64, f64, f64)) -> Answer<Tensor> {
        let (a, b) = (args.tensor("a")?, args.tensor("b")?);
        need(a.shape == b.shape || a.shape.is_empty() || b.shape.is_empty(), "broadcasting, except of a number")?;
        let mut result = if a.shape.is_empty() { b.clone() } else { a.clone() };
        for (node, (&i, &j)) in result.nodes.iter_mut().zip(a.nodes.iter().cycle().zip(b.nodes.iter().cycle())) {
            let (value, by_a, by_b) = rule(self.value(i), self.value(j));
            *node = self.push(value, vec![(i, by_a), (j, by_b)]);
        }
        Ok(result)
    }

    fn sum(&self, args: &Args<Self>) -> Answer<Tensor> {
        let x = args.tensor("x")?;
        let total = self.data(&x)?.values.iter().sum();
        let node = self.push(total, x.nodes.iter().map(|&node| (node, 1.0)).collect());
        let rank = if args.flag("keepdims")? { x.shape.len() } else { 0 };
        Ok(Tensor { shape: vec![1; rank], nodes: vec![node] })
    }

    fn transpose(&self, args: &Args<Self>) -> Answer<Tensor> {
        let x = args.tensor("x")?;
        let (rows, columns) = matrix(&x)?;
        let nodes = (0..rows * columns).map(|i| x.nodes[i % rows * columns + i / rows]).collect();
        Ok(Tensor { shape: vec![columns, rows], nodes })
    }

    fn matmul(&self, args: &Args<Self>) -> Answer<Tensor> {
        let (a, b) = (args.tensor("a")?, args.tensor("b")?);
        let ((rows, inner), (height, columns)) = (matrix(&a)?, matrix(&b)?);
        if inner != height {
            return Err(Refusal::Error(format!("cannot multiply shapes {:?} and {:?}", a.shape, b.shape)));
        }
        let mut nodes = vec![];
        for i in 0..rows * columns {
            let (mut total, mut slopes) = (0.0, vec![]);
            for k in 0..inner {
                let (left, right) = (a.nodes[i / columns * inner + k], b.nodes[k * columns + i % columns]);
                total += self.value(left) * self.value(right);
                slopes.extend([(left, self.value(right)), (right, self.value(left))]);
            }
            nodes.push(self.push(total, slopes));
        }
        Ok(Tensor { shape: vec![rows, columns], nodes })
    }
}

fn matrix(x: &Tensor) -> Answer<(usize, usize)> {
    need(x.shape.len() == 2, "a tensor that is not a matrix")?;
    Ok((x.shape[0], x.shape[1]))
}
