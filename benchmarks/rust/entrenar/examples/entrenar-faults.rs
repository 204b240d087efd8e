//! Shows entrenar's fault with entrenar alone.

use entrenar::autograd::{Tensor, add, backward, scale};

fn main() {
    for doublings in 1..=4 {
        let x = Tensor::from_vec(vec![1.0], true);
        let mut y = (0..doublings).fold(scale(&x, 1.0), |y, _| add(&y, &y));
        backward(&mut y, None);
        let found = x.grad().expect("a gradient")[0];
        println!("y = y + y, {doublings} times: the slope is {found}, and should be {}", 1 << doublings);
    }
}
