//! A stand-in for your framework: reverse mode on a tape of scalars, with a short table of functions.

use crate::protocol::{Answer, Args, Backend, Data, Refusal};

#[derive(Clone)]
pub struct Tensor {
    shape: Vec<usize>,
    nodes: Vec<usize>, // Positions on the tape, row-major.
}

struct Node {
    value: f64,
    slopes: Vec<(usize, f64)>, // Each operand, and the derivative with respect to it.
}

pub struct Toy {
    dtype: &'static str,
    round: fn(f64) -> f64,
    tape: Vec<Node>,
}

impl Backend for Toy {
    type Tensor = Tensor;

    fn tensor(&mut self, data: Data, dtype: Option<&str>) -> Answer<Tensor> {
        need(dtype.unwrap_or(self.dtype) == self.dtype, &format!("inputs that are not {}", self.dtype))?;
        let nodes = data.values.into_iter().map(|value| self.push(value, vec![])).collect();
        Ok(Tensor { shape: data.shape, nodes })
    }

    fn data(&self, tensor: &Tensor) -> Data {
        Data { shape: tensor.shape.clone(), values: tensor.nodes.iter().map(|&node| self.tape[node].value).collect() }
    }

    fn call(&mut self, function: &str, args: &Args<Tensor>) -> Answer<Vec<Tensor>> {
        args.unset(&["rounding_mode", "dtype", "initial", "where", "axes"])?;
        need(args.setting("alpha").as_f64().unwrap_or(1.0) == 1.0, "the argument 'alpha'")?;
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
            _ => Err(Refusal::Unsupported(format!("the function '{function}'"))),
        };
        Ok(vec![result?])
    }

    fn gradients(&self, seeds: &[(&Tensor, Data)], wrt: &[&Tensor]) -> Vec<Option<Data>> {
        let mut totals = vec![0.0; self.tape.len()];
        for (output, upstream) in seeds {
            for (&node, weight) in output.nodes.iter().zip(&upstream.values) {
                totals[node] += weight;
            }
        }
        for (position, node) in self.tape.iter().enumerate().rev() {
            let total = (self.round)(totals[position]);
            totals[position] = total;
            for &(operand, slope) in node.slopes.iter().filter(|_| total != 0.0) {
                totals[operand] += slope * total;
            }
        }
        let values = |tensor: &Tensor| tensor.nodes.iter().map(|&node| totals[node]).collect();
        wrt.iter().map(|tensor| Some(Data { shape: tensor.shape.clone(), values: values(tensor) })).collect()
    }
}

impl Toy {
    pub fn new(dtype: &'static str, round: fn(f64) -> f64) -> Self {
        Toy { dtype, round, tape: vec![] }
    }

    fn push(&mut self, value: f64, slopes: Vec<(usize, f64)>) -> usize {
        self.tape.push(Node { value: (self.round)(value), slopes });
        self.tape.len() - 1
    }

    /// `rule` gives the value and the slope.
    fn unary(&mut self, args: &Args<Tensor>, rule: fn(f64) -> (f64, f64)) -> Answer<Tensor> {
        let mut x = args.tensor("x", self)?;
        for node in &mut x.nodes {
            let (value, slope) = rule(self.tape[*node].value);
            *node = self.push(value, vec![(*node, slope)]);
        }
        Ok(x)
    }

    /// `rule` gives the value and both slopes.
    fn binary(&mut self, args: &Args<Tensor>, rule: fn(f64, f64) -> (f64, f64, f64)) -> Answer<Tensor> {
        let (a, b) = (args.tensor("a", self)?, args.tensor("b", self)?);
        need(a.shape == b.shape || a.shape.is_empty() || b.shape.is_empty(), "broadcasting, except of a number")?;
        let mut result = if a.shape.is_empty() { b.clone() } else { a.clone() };
        for (node, (&i, &j)) in result.nodes.iter_mut().zip(a.nodes.iter().cycle().zip(b.nodes.iter().cycle())) {
            let (value, by_a, by_b) = rule(self.tape[i].value, self.tape[j].value);
            *node = self.push(value, vec![(i, by_a), (j, by_b)]);
        }
        Ok(result)
    }

    fn sum(&mut self, args: &Args<Tensor>) -> Answer<Tensor> {
        args.unset(&["axis"])?;
        let x = args.tensor("x", self)?;
        let total = self.data(&x).values.iter().sum();
        let node = self.push(total, x.nodes.iter().map(|&node| (node, 1.0)).collect());
        let rank = if args.setting("keepdims") == true { x.shape.len() } else { 0 };
        Ok(Tensor { shape: vec![1; rank], nodes: vec![node] })
    }

    fn transpose(&mut self, args: &Args<Tensor>) -> Answer<Tensor> {
        let x = args.tensor("x", self)?;
        let (rows, columns) = matrix(&x)?;
        let nodes = (0..rows * columns).map(|i| x.nodes[i % rows * columns + i / rows]).collect();
        Ok(Tensor { shape: vec![columns, rows], nodes })
    }

    fn matmul(&mut self, args: &Args<Tensor>) -> Answer<Tensor> {
        let (a, b) = (args.tensor("a", self)?, args.tensor("b", self)?);
        let ((rows, inner), (height, columns)) = (matrix(&a)?, matrix(&b)?);
        if inner != height {
            return Err(Refusal::Error(format!("cannot multiply shapes {:?} and {:?}", a.shape, b.shape)));
        }
        let mut nodes = vec![];
        for i in 0..rows * columns {
            let (mut total, mut slopes) = (0.0, vec![]);
            for k in 0..inner {
                let (left, right) = (a.nodes[i / columns * inner + k], b.nodes[k * columns + i % columns]);
                total += self.tape[left].value * self.tape[right].value;
                slopes.extend([(left, self.tape[right].value), (right, self.tape[left].value)]);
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

fn need(condition: bool, lacking: &str) -> Answer<()> {
    condition.then_some(()).ok_or_else(|| Refusal::Unsupported(lacking.into()))
}
