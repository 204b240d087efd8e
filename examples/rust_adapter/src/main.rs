//! Runs gaudit's specs on the backend named by the first argument.
//!
//! To audit your own framework, implement `Backend` for it in place of `toy.rs`, and list your backends below.

mod toy;

use gaudit_protocol::serve;
use toy::Toy;

fn main() -> std::io::Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("f32") => serve(|| Toy::new("float32", |value| value as f32 as f64)),
        Some("f64") => serve(|| Toy::new("float64", |value| value)),
        _ => {
            eprintln!("usage: gaudit-adapter f32|f64");
            std::process::exit(2)
        }
    }
}
