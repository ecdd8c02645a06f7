"""An Opacus script that asks its accountant. Modes and faults are arguments."""

import sys
from contextlib import nullcontext

import torch
from opacus import PrivacyEngine
from opacus.utils.batch_memory_manager import BatchMemoryManager
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

on = set(sys.argv[1:])
features = torch.randn(160, 5)
data = TensorDataset(features, (features[:, 1] > 0).long())
model = nn.Sequential(nn.Linear(5, 24), nn.ReLU(), nn.Dropout(0.1), nn.Linear(24, 2))
optimiser, criterion = torch.optim.Adam(model.parameters(), 0.01), nn.CrossEntropyLoss()
options = {"max_grad_norm": 0.7, "poisson_sampling": "shuffles" not in on}
options["grad_sample_mode"] = next(iter(on & {"ghost", "ew", "functorch"}), "hooks")
if "per-layer" in on:
    options |= {"clipping": "per_layer", "max_grad_norm": [0.35] * 4}
engine, loader = PrivacyEngine(accountant="rdp"), DataLoader(data, 16, shuffle=True, num_workers=2 * ("workers" in on))
parts = {"module": model, "optimizer": optimiser, "data_loader": loader, "criterion": criterion}
if "target" in on:
    made = engine.make_private_with_epsilon(**parts, target_epsilon=3, target_delta=1e-4, epochs=1, **options)
else:
    made = engine.make_private(**parts, noise_multiplier=1.3, **options)
model, optimiser, loader, criterion = made[0], made[1], made[-1], made[2] if len(made) == 4 else criterion
optimiser.secure_mode = "secure" in on
for _ in range(2):
    if "forgets" in on:
        engine.accountant.history = []
    pieces = BatchMemoryManager(data_loader=loader, max_physical_batch_size=6, optimizer=optimiser)
    with pieces if "pieces" in on else nullcontext(loader) as batches:
        for x, y in batches:
            optimiser.zero_grad()
            criterion(model(x), y).backward()
            optimiser.step()
if "target" not in on:
    print(engine.get_epsilon(1e-5))
torch.save(model.state_dict(), "model.pt")
