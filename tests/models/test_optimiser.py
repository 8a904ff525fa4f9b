import torch

from slideops.models.heads.optimiser import CosineAdam

STEPS = 20


def groups():
    """The loss never uses the last tensor."""
    weights, bias, unused = (torch.linspace(-1, 2, 5, requires_grad=True) for _ in range(3))
    return [{"params": [weights], "lr": 0.1, "weight_decay": 0.3}, {"params": [bias, unused], "lr": 0.02}]


def loss_of(groups):
    return (groups[0]["params"][0].sin() + groups[1]["params"][0] - 1).square().sum()


def test_it_takes_the_steps_of_pytorchs_adam_on_a_cosine_schedule():
    ours, theirs = groups(), groups()
    optimiser = CosineAdam(ours, STEPS)
    reference = torch.optim.Adam(theirs)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(reference, STEPS)
    for _ in range(STEPS):
        optimiser.descend(loss_of(ours))
        reference.zero_grad()
        loss_of(theirs).backward()
        reference.step()
        schedule.step()
    assert loss_of(ours) < loss_of(groups()) / 2
    torch.testing.assert_close([own["params"] for own in ours], [own["params"] for own in theirs])
