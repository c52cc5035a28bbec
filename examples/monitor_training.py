"""A classifier's hidden layer, mapped after each epoch of its training."""

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import torchreduce as tr


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 32))
        self.head = nn.Sequential(nn.ReLU(), nn.Linear(32, 10))

    def forward(self, x):
        return self.head(self.body(x))

    def training_step(self, batch):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 3e-3)


torch.manual_seed(0)
pixels, digits = map(torch.tensor, load_digits(return_X_y=True))
train, held_out = (TensorDataset(pixels[first::2].float() / 16, digits[first::2]) for first in (0, 1))

monitor = tr.callbacks.EmbeddingMonitor("body", held_out, every=2)
trainer = lightning.Trainer(max_epochs=16, callbacks=[monitor], enable_progress_bar=False)
trainer.fit(Classifier(), DataLoader(train, 32, shuffle=True))

tr.plot.embeddings({f"epoch {epoch}": z for epoch, z in monitor.maps.items()}, monitor.labels).savefig(
    "epochs.png"
)
print(f"The disparity of the last two maps is {monitor.scores[16]['disparity']:.4f}")
