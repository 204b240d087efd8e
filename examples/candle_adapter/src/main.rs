//! Runs gaudit's specs on candle, in float32 on the CPU.

mod backend;
mod elementwise;
mod movement;
mod networks;
mod reductions;

use backend::Candle;

fn main() -> std::io::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let is_fused = arguments == ["fused"];
    if !is_fused && !arguments.is_empty() {
        eprintln!("usage: candle-adapter [fused]");
        std::process::exit(2)
    }
    gaudit_protocol::serve(|| Candle { is_fused })
}
