//! Shows each of burn's faults with burn alone: what it gives, beside what is right.

use burn::linalg;
use burn::tensor::ops::ConvOptions;
use burn::tensor::{Device, Tensor, TensorData, activation, module};

fn tensor<const D: usize>(values: &[f32], shape: [usize; D]) -> Tensor<D> {
    Tensor::from_data(TensorData::new(values.to_vec(), shape), &Device::flex().autodiff())
}

fn vector(values: &[f32]) -> Tensor<1> {
    tensor(values, [values.len()])
}

/// The gradient of the sum of `function(x)`.
fn gradient<const D: usize, const E: usize>(x: Tensor<D>, function: impl Fn(Tensor<D>) -> Tensor<E>) -> Tensor<D> {
    let x = x.require_grad();
    x.grad(&function(x.clone()).sum().backward()).expect("a gradient")
}

fn show<const D: usize>(name: &str, found: Tensor<D>, right: &[f32]) {
    let found: Vec<f32> = found.into_data().iter().collect();
    let is_close = |(found, right): (&f32, &f32)| (found - right).abs() <= 1e-3 * right.abs();
    let is_right = found.len() == right.len() && found.iter().zip(right).all(is_close);
    println!("{} | {name} | gives {found:?}, and should give {right:?}", if is_right { "right" } else { "WRONG" });
}

fn main() {
    let x = tensor(&[1., 2., 3., 4., 5., 6., 7., 8.], [1, 2, 4]);
    let grouped = |w| module::conv1d(x.clone(), w, None, ConvOptions::new([2], [0], [1], 2));
    show("conv1d", gradient(tensor(&[0.; 4], [4, 1, 1]), grouped), &[4., 4., 12., 12.]);

    let a = tensor(&[1., 0., 0., 0., 1., 0.], [2, 3]);
    show("cross", gradient(tensor(&[0., 0., 1.], [1, 3]), |b| a.clone().cross(b, 1)), &[-1., 1., 0.]);

    // Three paths of two steps spell the label. Each step is a blank on one of them, and the label on two.
    let ctc = |log_probs| {
        let (label, steps, length) = (tensor(&[1.], [1, 1]).int(), vector(&[2.]).int(), vector(&[1.]).int());
        module::ctc_loss(log_probs, label, steps, length, 0)
    };
    let right = [-1. / 3., -2. / 3., -1. / 3., -2. / 3.];
    show("ctc_loss", gradient(tensor(&[0.5f32.ln(); 4], [2, 1, 2]), ctc), &right);

    show("elu", gradient(vector(&[100.]), |x| activation::elu(x, 1.)), &[1.]);
    show("powf", gradient(vector(&[0.]), |x| x.powf(vector(&[0.]))), &[0.]);

    let (_, r) = linalg::qr(tensor(&[3e-10, 4e-10], [2, 1]), true);
    show("qr", r.abs(), &[5e-10]);

    show("cumprod", gradient(vector(&[1e-30, 1e-30]), |x| x.cumprod(0).narrow(0, 1, 1)), &[1e-30, 1e-30]);
    show("elu, tiny", activation::elu(vector(&[-1e-10]), 1.), &[-1e-10]);

    #[cfg(feature = "ndarray")]
    on_ndarray();
}

#[cfg(feature = "ndarray")]
fn on_ndarray() {
    #[allow(deprecated)]
    let device = Device::ndarray().autodiff();
    show("gelu", gradient(Tensor::<1>::from_floats([-3.], &device), activation::gelu), &[-0.011946]);

    std::panic::set_hook(Box::new(|_| {}));
    let choose = std::panic::AssertUnwindSafe(|| {
        let (x, mask) = (Tensor::<1>::zeros([2], &device), Tensor::<1>::ones([1], &device).bool());
        x.clone().mask_where(mask, x + 1.)
    });
    match std::panic::catch_unwind(choose) {
        Ok(found) => show("mask_where", found, &[1., 1.]),
        Err(_) => println!("WRONG | mask_where | raises a panic, and should give [1.0, 1.0]"),
    }
}
