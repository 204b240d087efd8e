//! Runs gaudit's specs on burn, in float32, on the backend named by the first argument.

#[macro_use]
mod value;

mod backend;
mod elementwise;
mod fourier;
mod indexing;
mod linalg;
mod losses;
mod movement;
mod networks;
mod reductions;

use backend::Burn;
use burn::tensor::Device;

type NewDevice = fn() -> Device;

/// Each backend has a cargo feature of its name. The first is the default.
#[allow(deprecated)] // burn still ships ndarray and tch.
const BACKENDS: &[(&str, NewDevice)] = &[
    #[cfg(feature = "flex")]
    ("flex", Device::flex),
    #[cfg(feature = "ndarray")]
    ("ndarray", Device::ndarray),
    #[cfg(feature = "tch")]
    ("tch", Device::libtorch),
    #[cfg(feature = "cpu")]
    ("cpu", Device::cpu),
];

fn main() -> std::io::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let Some((_, new_device)) = BACKENDS.iter().find(|(name, _)| arguments.is_empty() || arguments == [*name]) else {
        let names: Vec<&str> = BACKENDS.iter().map(|(name, _)| *name).collect();
        eprintln!("usage: burn-adapter [{}]\nAnother backend needs the cargo feature of its name.", names.join("|"));
        std::process::exit(2)
    };
    gaudit_protocol::serve(|| Burn { device: new_device().autodiff() })
}
