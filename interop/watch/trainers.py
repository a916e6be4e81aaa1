"""Swaps inside the libraries that people train with. A report must name a line that is marked "fault"."""

import os

import lightning
import torch
import torch.distributed as dist
import torchmetrics


def names_of(rank):
    return ["loss", "accuracy"][:: 1 - 2 * rank]


def swap_of_metrics(rank):
    metrics = {name: torchmetrics.MeanMetric() for name in names_of(rank)}
    for metric in metrics.values():
        metric.update(1.0)
    return {name: metric.compute() for name, metric in metrics.items()}  # fault


def swap_of_logged_values(rank):
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch):
            for name in names_of(rank):
                self.log(name, 1.0, sync_dist=True)  # fault
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    place = dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank))
    os.environ.update(place, WORLD_SIZE=str(dist.get_world_size()), TORCHELASTIC_RUN_ID="none")
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, logger=False)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(4, 2)))
