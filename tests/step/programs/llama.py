"""A tiny Llama under Hugging Face's Trainer, or under one kind of parallelism."""

import argparse
import os

import torch
import torch.distributed as dist
from transformers import LlamaConfig, LlamaForCausalLM


def make_model(**settings):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=32, num_hidden_layers=2, use_cache=False, **sizes, **settings))


def examples(count):
    tokens = torch.randint(32, (count, 10), generator=torch.Generator().manual_seed(0))
    return [
        {"input_ids": each, "labels": each.masked_fill(torch.arange(10) < at % 7, -100)}
        for at, each in enumerate(tokens)
    ]


def under_trainer(options):
    from peft import LoraConfig, get_peft_model
    from transformers import Trainer, TrainingArguments

    lora = LoraConfig(r=2, target_modules=["q_proj", "v_proj"], lora_dropout=options.dropout, use_dora=options.dora)
    model = get_peft_model(make_model(), lora)
    settings = TrainingArguments(
        "checkpoints",
        per_device_train_batch_size=4 // options.accumulate,
        gradient_accumulation_steps=options.accumulate,
        gradient_checkpointing=True,
        gradient_checkpointing_kwargs={"use_reentrant": options.reentrant},
        learning_rate=1e-2,
        max_grad_norm=0.01,
        warmup_steps=options.warmup,
        bf16=options.bf16,
        max_steps=4,
        save_steps=3,
        use_cpu=True,
        disable_tqdm=True,
        report_to=[],
    )
    Trainer(model, settings, train_dataset=examples(32)).train()


def in_parallel(kind):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    ranks = int(os.environ.get("WORLD_SIZE", 1))
    mesh = init_device_mesh("cpu", (ranks,)) if kind != "none" else None
    model, batch = make_model(tie_word_embeddings=True), torch.stack([each["input_ids"] for each in examples(4)])
    for layer in model.model.layers:
        if kind == "tensor":
            columns = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "mlp.gate_proj", "mlp.up_proj")
            plan = {name: ColwiseParallel() for name in columns}
            parallelize_module(
                layer, mesh, plan | {name: RowwiseParallel() for name in ("self_attn.o_proj", "mlp.down_proj")}
            )
        elif kind == "fsdp":
            fully_shard(layer, mesh=mesh)
    if kind in ("ddp", "fsdp"):
        model = torch.nn.parallel.DistributedDataParallel(model) if kind == "ddp" else fully_shard(model, mesh=mesh)
        batch = batch.chunk(ranks)[dist.get_rank()]
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
    for _ in range(3):
        optimizer.zero_grad()
        model(input_ids=batch, labels=batch).loss.backward()
        optimizer.step()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--parallel", choices=["none", "ddp", "fsdp", "tensor"])
    parser.add_argument("--accumulate", type=int, default=2)
    parser.add_argument("--warmup", type=int, default=0)
    parser.add_argument("--dropout", type=float, default=0.0)
    for switch in ("--reentrant", "--bf16", "--dora"):
        parser.add_argument(switch, action="store_true")
    options = parser.parse_args()
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    in_parallel(options.parallel) if options.parallel else under_trainer(options)
