//! gaudit's side of an adapter. Implement [`Backend`] for a framework, and hand it to [`serve`].
//!
//! Whatever a request asks for and the backend does not do is answered as unsupported. So gaudit skips the case, and
//! never passes a check that was not made.

mod args;
mod data;
mod key;
mod serve;
pub mod shapes;

pub use args::Args;
pub use data::{Data, Kind, Layout};
pub use key::Part;
pub use serve::serve;

/// What a framework provides. Each request gets a fresh one.
pub trait Backend: Sized {
    type Tensor: Clone;

    /// gaudit's name for the dtype of its floating-point tensors. A case in another is skipped.
    fn dtype(&self) -> &str;

    /// Makes a tensor. `is_tracked` says that its gradient will be asked for.
    fn tensor(&self, data: Data, is_tracked: bool) -> Answer<Self::Tensor>;

    fn data(&self, tensor: &Self::Tensor) -> Answer<Data>;

    /// The table of functions. `gaudit ops NAME` shows the arguments of each.
    fn call(&self, function: &str, args: &Args<Self>) -> Answer<Vec<Self::Tensor>>;

    /// Pulls (output, upstream) pairs back to each of `wrt`. None means no gradient.
    fn gradients(&self, seeds: &[(&Self::Tensor, Data)], wrt: &[&Self::Tensor]) -> Answer<Vec<Option<Data>>>;

    /// Gives the same values, held otherwise in memory. Gradients must pass through to `tensor`.
    fn lay_out(&self, _tensor: &Self::Tensor, _layout: &Layout) -> Answer<Self::Tensor> {
        lacks("layouts")
    }

    fn use_device(&mut self, name: &str) -> Answer<()> {
        need(name == "cpu", &format!("the device '{name}'"))
    }

    fn use_threads(&mut self, _count: usize) -> Answer<()> {
        lacks("setting the number of threads")
    }
}

#[derive(Debug)]
pub enum Refusal {
    /// The backend lacks a function, an argument or a dtype, and gaudit skips the case.
    Unsupported(String),
    /// The call failed, which a panic also counts as. This is what a spec's `expect.error` matches.
    Error(String),
}

pub type Answer<T> = Result<T, Refusal>;

/// Lets `?` pass on a framework's own errors, without the backtrace that may follow the first line.
impl<E: std::error::Error> From<E> for Refusal {
    fn from(error: E) -> Self {
        Refusal::Error(error.to_string().lines().next().unwrap_or_default().into())
    }
}

/// Skips the case, for lack of this.
pub fn lacks<T>(what: &str) -> Answer<T> {
    Err(Refusal::Unsupported(what.into()))
}

/// Skips the case unless the condition holds.
pub fn need(condition: bool, lacking: &str) -> Answer<()> {
    condition.then_some(()).map_or_else(|| lacks(lacking), Ok)
}

/// Runs the framework's code, and turns a panic into an error with its message.
pub fn catch_panic<T>(run: impl FnOnce() -> Answer<T>) -> Answer<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(run)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Refusal::Error(message.unwrap_or("a panic").split_whitespace().collect::<Vec<_>>().join(" ")))
    })
}
