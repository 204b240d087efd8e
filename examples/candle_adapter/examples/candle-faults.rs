//! Shows each of candle's faults with candle alone: what it gives, beside what is right.

use candle_core::{Device, Result, Tensor, Var};
use candle_nn::{LayerNorm, RmsNorm, loss, ops, rotary_emb};

fn tensor(values: &[f32], shape: &[usize]) -> Tensor {
    Tensor::from_slice(values, shape, &Device::Cpu).expect("values that fit the shape")
}

fn vector(values: &[f32]) -> Tensor {
    tensor(values, &[values.len()])
}

fn ids(values: &[u32]) -> Tensor {
    Tensor::new(values, &Device::Cpu).expect("a vector")
}

/// The gradient of the sum of `function(x)`. It is empty if there is none.
fn gradient(x: Tensor, function: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Vec<f32>> {
    let x = Var::from_tensor(&x)?;
    let y = function(&x).expect("a forward pass that works");
    y.sum_all()?.backward()?.get(&x).map_or(Ok(vec![]), values)
}

fn values(x: &Tensor) -> Result<Vec<f32>> {
    x.flatten_all()?.to_vec1()
}

fn show(name: &str, found: Result<Vec<f32>>, right: &[f32]) {
    let is_close = |(found, right): (&f32, &f32)| (found - right).abs() <= 1e-3 * right.abs();
    let (is_right, text) = match found {
        Ok(found) if found.is_empty() => (false, "gives no gradient".into()),
        Ok(found) => (found.len() == right.len() && found.iter().zip(right).all(is_close), format!("gives {found:?}")),
        Err(error) => (false, format!("raises \"{}\"", error.to_string().lines().next().unwrap_or_default())),
    };
    println!("{} | {name} | {text}, and should give {right:?}", if is_right { "right" } else { "WRONG" });
}

fn main() {
    fused();
    windows();
    indexing();
    elementwise();
}

fn fused() {
    let (x, first) = (|| tensor(&[0., 0.], &[1, 2]), |y: Tensor| y.narrow(1, 0, 1));
    show("softmax_last_dim", gradient(x(), |x| first(ops::softmax_last_dim(x)?)), &[0.25, -0.25]);

    let layer = RmsNorm::new(vector(&[1., 1.]), 1.0);
    show("RmsNorm", gradient(x(), |x| first(x.apply(&layer)?)), &[1., 0.]);

    let layer = LayerNorm::new(vector(&[1., 1.]), vector(&[0., 0.]), 1.0);
    show("LayerNorm", gradient(x(), |x| first(x.apply(&layer)?)), &[0.5, -0.5]);

    let (cos, sin) = (tensor(&[1.], &[1, 1]), tensor(&[0.], &[1, 1]));
    show("rope", gradient(tensor(&[1., 2.], &[1, 1, 1, 2]), |x| rotary_emb::rope(x, &cos, &sin)), &[1., 1.]);
}

fn windows() {
    let (x, upstream) = (tensor(&[1., 0.], &[2, 1, 1]), tensor(&[1., 2., 3., 4.], &[2, 2, 1]));
    let found = gradient(tensor(&[1., 1.], &[2, 1, 1]), |w| x.conv1d(w, 0, 1, 1, 1)? * &upstream);
    show("conv1d, weight", found, &[1., 2.]);

    let (w, upstream) = (tensor(&[1., 10.], &[2, 1, 1]), tensor(&[1., 2., 3., 4., 5., 6., 7., 8.], &[2, 2, 2]));
    let found = gradient(tensor(&[0.; 4], &[2, 1, 2]), |x| x.conv1d(&w, 0, 1, 1, 1)? * &upstream);
    show("conv1d, input", found, &[31., 42., 75., 86.]);

    let w = tensor(&[1.], &[1, 1, 1, 1]);
    show("conv2d", gradient(tensor(&[0., 0.], &[1, 1, 1, 2]), |x| x.conv2d(&w, 0, 2, 1, 1)), &[1., 0.]);

    show("max_pool2d", gradient(tensor(&[1., 2., 3., 4.], &[1, 1, 2, 2]), |x| x.max_pool2d(2)), &[0., 0., 0., 1.]);

    let found = gradient(tensor(&[1., 2., 3.], &[1, 1, 1, 3]), |x| x.avg_pool2d((1, 2)));
    show("avg_pool2d", found, &[0.5, 0.5, 0.]);

    let found = gradient(tensor(&[1.], &[1, 1, 1, 1]), |x| x.upsample_nearest2d(2, 2)?.sum_all()? + x.sum_all()?);
    show("upsample_nearest2d", found, &[5.]);

    show("unfold", gradient(vector(&[1., 2., 3.]), |x| x.unfold(0, 2, 1)), &[1., 2., 1.]);
}

fn indexing() {
    show("scatter", gradient(vector(&[1., 2.]), |x| x.scatter(&ids(&[0]), &vector(&[5.]), 0)), &[0., 1.]);

    let found = gradient(vector(&[1., 2.]), |x| x.scatter_add(&ids(&[0, 0]), &vector(&[5., 6.]), 0));
    show("scatter_add", found, &[1., 1.]);

    let found = gradient(vector(&[1., 2.]), |x| x.scatter_add(&ids(&[0]), &vector(&[5.]), 0));
    show("scatter_add, shorter", found, &[1., 1.]);

    // Both elements are the one variable, so no choice between them can change its slope.
    show("max", gradient(vector(&[1.]), |x| x.repeat(2)?.max(0)), &[1.]);
}

fn elementwise() {
    show("powf", gradient(vector(&[0.]), |x| x.powf(0.)), &[0.]);
    show("pow", vector(&[0., -2.]).pow(&vector(&[0., 2.])).and_then(|y| values(&y)), &[1., 4.]);
    show("selu", gradient(vector(&[100.]), |x| ops::selu(x, 1.6733, 1.0507)), &[1.0507]);
    show("mish", gradient(vector(&[100.]), ops::mish), &[1.]);

    let found = gradient(vector(&[20.]), |x| loss::binary_cross_entropy_with_logit(x, &vector(&[0.])));
    show("binary_cross_entropy_with_logit", found, &[1.]);

    show("elu", vector(&[-1e-10]).elu(1.).and_then(|y| values(&y)), &[-1e-10]);
}
