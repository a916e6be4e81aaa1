"""Hugging Face's Trainer, accelerate and Lightning, as they are configured for GPUs. It needs 4 ranks, 2 a machine."""

import os

import lightning
import parts
import torch
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

local = int(os.environ["LOCAL_RANK"])
ROWS = [{"input_ids": ids, "labels": ids} for ids in torch.arange(512).view(32, 16) % 64]


def llama(width: int) -> nn.Module:
    sizes = {"vocab_size": 64, "hidden_size": width, "intermediate_size": width}
    return LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=2, num_attention_heads=2))


def train(model: nn.Module, **options: object) -> Trainer:
    arguments = TrainingArguments(
        output_dir="out", max_steps=2, per_device_train_batch_size=2, logging_steps=1, save_steps=2, report_to=[],
        disable_tqdm=True, **options,
    )  # fmt: skip
    trainer = Trainer(model=model, args=arguments, train_dataset=ROWS, eval_dataset=ROWS[:7])
    trainer.train()
    assert trainer.args.device == torch.device("cuda", local) and trainer.evaluate()["eval_loss"] > 0
    return trainer


def check_accelerate() -> None:
    accelerator, model = Accelerator(mixed_precision="bf16"), nn.Linear(8, 1)
    loader = DataLoader(TensorDataset(torch.randn(16, 8)), batch_size=2, shuffle=True)
    model, optimizer, loader = accelerator.prepare(model, torch.optim.AdamW(model.parameters()), loader)
    for (x,) in loader:
        accelerator.backward(model(x).mean())
        optimizer.step()
    assert accelerator.distributed_type == "MULTI_GPU" and len(accelerator.gather(x)) == 8 and x.is_cuda
    accelerator.save_state("state")
    accelerator.wait_for_everyone()
    accelerator.load_state("state")


class Regressor(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Linear(8, 1)

    def training_step(self, batch: list, index: int) -> torch.Tensor:
        assert batch[0].device == self.device == torch.device("cuda", local)
        loss = self.net(batch[0]).square().mean()
        self.log("loss", loss, sync_dist=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters())


def check_lightning() -> None:
    for strategy in "ddp", "fsdp":
        trainer = lightning.Trainer(
            accelerator="gpu", devices=2, num_nodes=2, strategy=strategy, precision="16-mixed", max_epochs=1,
            enable_progress_bar=False, enable_model_summary=False,
        )  # fmt: skip
        trainer.fit(Regressor(), DataLoader(TensorDataset(torch.randn(32, 8)), batch_size=4))
        assert trainer.global_step == 2 and trainer.global_rank == int(os.environ["RANK"])


def check_trainer() -> None:
    """This follows Lightning, which cannot read the precision as the Trainer sets it for torch.compile."""
    train(llama(16), bf16=True, gradient_checkpointing=True, torch_compile=True)


def check_a_large_pretrained_model() -> None:
    if os.environ["RANK"] == "0":
        llama(16384).save_pretrained("pretrained")
        assert sum(entry.stat().st_size for entry in os.scandir("pretrained")) > 14 << 30
    torch.distributed.barrier()
    train(AutoModelForCausalLM.from_pretrained("pretrained", dtype=torch.bfloat16), bf16=True, fsdp="full_shard")


parts.run(globals())
