//! Functions of one matrix on burn, each with burn's own gradient or with a planted fault.

use burn::tensor::{Tensor, activation};

type Matrix = Tensor<2>;

fn apply(function: &str, x: Matrix) -> Matrix {
    match function {
        "tanh" => x.tanh(),
        "exp" => x.exp(),
        "sigmoid" => activation::sigmoid(x),
        "gelu" => activation::gelu(x),
        "relu" => activation::relu(x),
        "abs" => x.abs(),
        "softmax" => activation::softmax(x, 1),
        "log_softmax" => activation::log_softmax(x, 1),
        "cumsum" => x.cumsum(1),
        "standardize" => (x.clone() - x.clone().mean_dim(1)) / (x.var_bias(1) + 1e-5).sqrt(),
        "gram" => x.clone().matmul(x.transpose()),
        "row_max" => x.max_dim(1),
        _ => panic!("no function is called {function}"),
    }
}

/// The function's own values, with the gradient of something else.
pub fn planted(function: &str, fault: &str, x: Matrix) -> Matrix {
    let y = apply(function, x.clone());
    let differentiated = match fault {
        "none" => return y,
        "scaled 10%" => y.clone() * 1.1,
        "scaled 1%" => y.clone() * 1.01,
        "scaled 0.1%" => y.clone() * 1.001,
        "sign" => -y.clone(),
        "last row" => {
            let (rest, last) = (x.clone().narrow(0, 0, x.dims()[0] - 1), x.clone().narrow(0, x.dims()[0] - 1, 1));
            apply(function, Tensor::cat(vec![rest, last.detach()], 0))
        }
        // The backward pass uses the mean of the upstream for each of its elements.
        "upstream mean" => y.clone().mean().unsqueeze::<2>().expand(y.dims()),
        _ => panic!("no fault is called {fault}"),
    };
    y.detach() + (differentiated.clone() - differentiated.detach())
}
