"""A lab's own data module. Nothing in it knows of torchreduce. From this folder:

PYTHONPATH=. torchreduce --config-dir configs data=spectra method=nmf method.n_components=3
"""

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset


class Spectra(lightning.LightningDataModule):
    """Simulated mixtures of three pure spectra, labelled by the one that prevails."""

    def __init__(self, samples, seed):
        super().__init__()
        self.samples, self.seed = samples, seed

    def setup(self, stage):
        amounts = torch.rand(self.samples, 3, generator=torch.Generator().manual_seed(self.seed)) ** 3
        peaks = torch.exp(-(((torch.linspace(0, 1, 80) - torch.tensor([[0.2], [0.5], [0.7]])) / 0.08) ** 2))
        self.dataset = TensorDataset(amounts @ peaks, amounts.argmax(1))

    def train_dataloader(self):
        return DataLoader(self.dataset, batch_size=64, shuffle=True, drop_last=True)
