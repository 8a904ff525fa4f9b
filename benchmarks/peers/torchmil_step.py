"""It prints the seconds that one of torchmil's heads takes to train on a bag. Usage: torchmil_step.py HEAD FEATURES"""

import sys
import time
from pathlib import Path

import h5py
import torch
from torchmil.models import ABMIL, TransMIL

torch.set_num_threads(1)
bags = [torch.tensor(h5py.File(file)["features"][:]).float()[None] for file in sorted(Path(sys.argv[2]).iterdir())[::8]]
shape = bags[0].shape[2:]
embedding = torch.nn.Sequential(torch.nn.Linear(*shape, 128), torch.nn.ReLU())
model = {
    "abmil": lambda: ABMIL(shape, att_dim=64, gated=True, feat_ext=embedding),
    "transmil": lambda: TransMIL(shape, att_dim=128, n_heads=8, n_landmarks=64),
}[sys.argv[1]]()
optimiser = torch.optim.Adam(model.parameters(), fused=True)
for _ in range(2):  # the first pass warms up
    started = time.process_time()
    for index, bag in enumerate(bags):
        optimiser.zero_grad()
        sum(model.compute_loss(torch.tensor([index % 2]), bag)[1].values()).backward()
        optimiser.step()
print((time.process_time() - started) / len(bags))
