"""A pair loss as a regulariser: a classifier whose 2-D code keeps the data's distances."""

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn

import torchreduce as tr


class Classifier(lightning.LightningModule):
    def __init__(self, weight):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 2))
        self.head = nn.Linear(2, 10)
        self.keep_distances, self.weight = tr.losses.SammonLoss(), weight

    def training_step(self, batch):
        x, y = batch
        z = self.encoder(x)
        return nn.functional.cross_entropy(self.head(z), y) + self.weight * self.keep_distances(z, x)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 1e-2)


pixels, labels = load_digits(return_X_y=True)
x, y = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(labels)
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), batch_size=128, shuffle=True)
stress = {}
for weight in (0, 5):
    torch.manual_seed(0)
    model = Classifier(weight)
    lightning.Trainer(max_epochs=10, devices=1, barebones=True).fit(model, loader)
    stress[weight] = model.keep_distances(model.encoder(x), x).item()
print(f"Sammon's stress is {stress[0]:.2f} without the regulariser, and {stress[5]:.2f} with it")
