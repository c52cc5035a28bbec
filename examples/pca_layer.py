"""PCA as a first layer: frozen at first, then fine-tuned with the rest."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import torchreduce as tr

pixels, labels = load_digits(return_X_y=True)
x, y = torch.tensor(pixels, dtype=torch.float32), torch.tensor(labels)
train, test = slice(0, None, 2), slice(1, None, 2)

torch.manual_seed(0)
pca = tr.PCA(5, whiten=True, device="cpu").fit(x[train])
net = nn.Sequential(pca, nn.Linear(5, 10))


def accuracy_after_training():
    optimizer = torch.optim.Adam(net.parameters(), 0.03)
    for _ in range(300):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(x[train]), y[train]).backward()
        optimizer.step()
    return (net(x[test]).argmax(1) == y[test]).float().mean()


frozen = accuracy_after_training()
pca.unfreeze()
print(f"Accuracy is {frozen:.2f} with PCA frozen, and {accuracy_after_training():.2f} after fine-tuning")
