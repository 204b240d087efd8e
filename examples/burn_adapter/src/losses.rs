//! burn's loss modules.

use crate::backend::Args;
use crate::value::{Value, fixed, indices};
use burn::nn::loss::{
    BinaryCrossEntropyLossConfig, CTCLossConfig, CrossEntropyLoss, HuberLossConfig, KLDivLossConfig, LpLossConfig,
    MseLoss, Reduction,
};
use burn::tensor::loss::cross_entropy_with_logits;
use gaudit_protocol::{Answer, Kind, need};

pub fn call(function: &str, args: &Args) -> Answer<Option<Value>> {
    macro_rules! reduced {
        ($loss:expr) => {{
            let (x, target) = (args.tensor("x")?, args.tensor("target")?);
            need(x.shape == target.shape, "a target that broadcasts")?;
            match reduction(args)? {
                Some(reduction) => with_floats!(|x, target| $loss.forward(x, target, reduction)).scalar_if(true),
                None => with_floats!(|x, target| $loss.forward_no_reduction(x, target)),
            }
        }};
    }
    Ok(Some(match function {
        "mse_loss" => reduced!(MseLoss::new()),
        "l1_loss" => reduced!(LpLossConfig::l1()),
        "huber_loss" => reduced!(HuberLossConfig::new(args.number("delta")? as f32).init()),
        "kl_div" => reduced!(KLDivLossConfig::new().with_log_target(args.flag("log_target")?).init()),
        "binary_cross_entropy_with_logits" => binary_cross_entropy(args)?,
        "cross_entropy" => cross_entropy(args)?,
        "ctc_loss" => ctc(args)?,
        _ => return Ok(None),
    }))
}

fn reduction(args: &Args) -> Answer<Option<Reduction>> {
    Ok(match args.text("reduction")? {
        "mean" => Some(Reduction::Mean),
        "sum" => Some(Reduction::Sum),
        "batchmean" => Some(Reduction::BatchMean),
        _ => None,
    })
}

fn binary_cross_entropy(args: &Args) -> Answer<Value> {
    let (x, target) = (args.tensor("x")?, args.tensor("target")?);
    let is_hard = ranked!(target.rank(), D => {
        let target = target.float::<D>();
        !target.is_tracked() && target.into_data().iter::<f32>().all(|label| label == 0.0 || label == 1.0)
    });
    need(is_hard, "soft targets")?;
    let config = BinaryCrossEntropyLossConfig::new().with_logits(true);
    Ok(with_floats!(|x| config.init(&x.device()).forward(x, target.int::<D>())).scalar_if(true))
}

fn cross_entropy(args: &Args) -> Answer<Value> {
    let x = fixed::<2>(args, "x")?;
    let loss = if args.tensor("target")?.kind == Kind::Float {
        cross_entropy_with_logits(x, fixed(args, "target")?)
    } else {
        let smoothing = Some(args.number("label_smoothing")? as f32).filter(|&share| share > 0.0);
        let (pad_tokens, weights) =
            (args.size("ignore_index").ok().map(|label| vec![label]), args.optional("weight", fixed)?);
        // burn reads the score of an ignored label too, so that label must be a class.
        need(pad_tokens.iter().flatten().all(|&label| label < x.dims()[1]), "ignoring a label that is no class")?;
        CrossEntropyLoss { pad_tokens, weights, smoothing, logits: true }.forward(x, indices(args, "target")?.int())
    };
    Ok(Value::from(loss).scalar_if(true))
}

fn ctc(args: &Args) -> Answer<Value> {
    let (log_probs, targets) = (fixed(args, "log_probs")?, indices(args, "targets")?);
    need(targets.rank() == 2, "targets that are joined end to end")?;
    let (inputs, lengths) = (args.tensor("input_lengths")?.int(), args.tensor("target_lengths")?.int());
    let loss =
        CTCLossConfig::new().with_blank(args.size("blank")?).with_zero_infinity(args.flag("zero_infinity")?).init();
    Ok(match reduction(args)? {
        Some(reduction) => {
            Value::from(loss.forward_with_reduction(log_probs, targets.int(), inputs, lengths, reduction))
                .scalar_if(true)
        }
        None => loss.forward(log_probs, targets.int(), inputs, lengths).into(),
    })
}
