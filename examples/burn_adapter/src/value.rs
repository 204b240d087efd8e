//! A tensor whose rank and kind are known only at run time, where burn's are types.

use crate::backend::Args;
use burn::tensor::kind::Basic;
use burn::tensor::{Bool, DispatchTensor, Float, Int, Tensor};
use gaudit_protocol::{Answer, Kind, need, shapes};

/// Evaluates the body with the constant `$D` set to this rank. burn has no rank 0, so that counts as 1.
macro_rules! ranked {
    ($rank:expr, $D:ident => $body:expr) => {
        ranked!(@among $rank.max(1), $D => $body, 1 2 3 4 5 6)
    };
    (@among $rank:expr, $D:ident => $body:expr, $($each:literal)*) => {
        match $rank {
            $($each => {
                const $D: usize = $each;
                $body
            })*
            rank => return gaudit_protocol::lacks(&format!("a tensor of rank {rank} here")),
        }
    };
}

/// Evaluates the body with the type `$K` set to this kind.
macro_rules! kinded {
    ($kind:expr, $K:ident => $body:expr) => {
        match $kind {
            gaudit_protocol::Kind::Float => {
                type $K = burn::tensor::Float;
                $body
            }
            gaudit_protocol::Kind::Int => {
                type $K = burn::tensor::Int;
                $body
            }
            gaudit_protocol::Kind::Bool => {
                type $K = burn::tensor::Bool;
                $body
            }
            gaudit_protocol::Kind::Complex => $crate::value::no_complex_numbers(),
        }
    };
}

/// Applies a function that keeps the rank to values as floats, as in `with_floats!(|a, b| a.hypot(b))`.
/// Values of lower rank get leading axes, since burn broadcasts sizes but not ranks.
macro_rules! with_floats {
    (|$($name:ident),+| $body:expr) => {{
        let rank = 0usize$(.max($name.rank()))+;
        ranked!(rank, D => {
            $(let $name = $name.with_rank(rank)?.float::<D>();)+
            $crate::value::Value::from($body).scalar_if(rank == 0)
        })
    }};
}

/// Applies a function that keeps the rank, and only moves elements, to a value of any kind.
macro_rules! moving {
    (|$name:ident| $body:expr) => {{
        let rank = $name.rank();
        kinded!($name.kind, K => ranked!(rank, D => {
            let $name = $name.typed::<D, K>();
            $crate::value::Value::from($body).scalar_if(rank == 0)
        }))
    }};
}

#[derive(Clone)]
pub struct Value {
    tensor: DispatchTensor,
    pub kind: Kind,
    /// As gaudit sees it. Where it is empty, burn's is `[1]`. A complex tensor is held with a further axis of 2.
    pub shape: Vec<usize>,
}

impl<const D: usize, K: Basic> From<Tensor<D, K>> for Value {
    fn from(tensor: Tensor<D, K>) -> Value {
        let kind = match tensor.dtype() {
            dtype if dtype.is_float() => Kind::Float,
            dtype if dtype.is_bool() => Kind::Bool,
            _ => Kind::Int,
        };
        Value { kind, shape: tensor.dims().to_vec(), tensor: tensor.into_dispatch() }
    }
}

impl Value {
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn typed<const D: usize, K: Basic>(&self) -> Tensor<D, K> {
        assert_eq!(D, self.rank().max(1), "the adapter took a tensor for another rank");
        Tensor::from_dispatch(self.tensor.clone())
    }

    pub fn float<const D: usize>(&self) -> Tensor<D> {
        match self.kind {
            Kind::Float => self.typed(),
            Kind::Int => self.typed::<D, Int>().float(),
            Kind::Bool => self.typed::<D, Bool>().float(),
            Kind::Complex => no_complex_numbers(),
        }
    }

    pub fn int<const D: usize>(&self) -> Tensor<D, Int> {
        match self.kind {
            Kind::Float => self.typed::<D, Float>().int(),
            Kind::Int => self.typed(),
            Kind::Bool => self.typed::<D, Bool>().int(),
            Kind::Complex => no_complex_numbers(),
        }
    }

    pub fn mask<const D: usize>(&self) -> Tensor<D, Bool> {
        if self.kind == Kind::Bool { self.typed() } else { self.float::<D>().bool() }
    }

    /// A complex tensor's real and imaginary parts, along a new last axis. A real tensor stays as it is.
    pub fn as_pairs(&self) -> Value {
        if self.kind != Kind::Complex {
            return self.clone();
        }
        Value { tensor: self.tensor.clone(), kind: Kind::Float, shape: [&self.shape[..], &[2]].concat() }
    }

    /// The reverse of `as_pairs`.
    pub fn complex_if(mut self, is_complex: bool) -> Value {
        if is_complex {
            self.kind = Kind::Complex;
            self.shape.pop();
        }
        self
    }

    pub fn scalar_if(mut self, is_scalar: bool) -> Value {
        if is_scalar {
            self.shape.clear();
        }
        self
    }

    pub fn reshape(&self, shape: &[usize]) -> Answer<Value> {
        if shape == self.shape {
            return Ok(self.clone());
        }
        // To burn, a size of 0 means the size that was there.
        need(!shape.contains(&0), "reshaping an empty tensor")?;
        let sizes = shapes::with_rank(shape, 1);
        let result: Value = kinded!(self.kind, K => ranked!(self.rank(), D => ranked!(shape.len(), E => {
            self.typed::<D, K>().reshape::<E, _>(array::<E, _>(&sizes)).into()
        })));
        Ok(result.scalar_if(shape.is_empty()))
    }

    pub fn with_rank(&self, rank: usize) -> Answer<Value> {
        self.reshape(&shapes::with_rank(&self.shape, rank))
    }

    pub fn expand(&self, shape: &[usize]) -> Answer<Value> {
        if shape == self.shape {
            return Ok(self.clone());
        }
        let x = self.with_rank(shape.len())?;
        Ok(moving!(|x| x.expand::<D, _>(array::<D, _>(shape))))
    }

    pub fn permute(&self, axes: &[usize]) -> Answer<Value> {
        let x = self;
        // A swap of two axes has its own rule in burn.
        let moved: Vec<usize> = (0..axes.len()).filter(|&axis| axes[axis] != axis).collect();
        Ok(match moved[..] {
            [first, second] => moving!(|x| x.swap_dims(first, second)),
            _ if axes.is_empty() => x.clone(),
            _ => moving!(|x| x.permute(array::<D, _>(axes))),
        })
    }
}

pub fn no_complex_numbers() -> ! {
    unimplemented!("complex numbers, except in a Fourier transform")
}

pub fn array<const N: usize, T: Copy>(items: &[T]) -> [T; N] {
    items.try_into().expect("a list with one item for each axis")
}

/// A floating-point argument of a function that takes just one rank.
pub fn fixed<const D: usize>(args: &Args, name: &str) -> Answer<Tensor<D>> {
    let value = args.tensor(name)?;
    need(value.rank() == D, &format!("rank {} for '{name}'", value.rank()))?;
    Ok(value.float())
}

/// An argument that holds indices. burn has no negative ones.
pub fn indices(args: &Args, name: &str) -> Answer<Value> {
    as_indices(args.tensor(name)?)
}

pub fn as_indices(value: Value) -> Answer<Value> {
    need(value.kind != Kind::Bool, "a mask in place of indices")?;
    let is_negative = ranked!(value.rank(), D => value.int::<D>().into_data().iter::<i64>().any(|index| index < 0));
    need(!is_negative, "negative indices")?;
    Ok(value)
}
