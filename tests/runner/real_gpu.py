"""CUDA in the jails, on a real NVIDIA GPU. `make test-gpu` runs it."""

import os

import pytest

from support.lab import gpu_grant


@pytest.fixture
def lab(lab):
    """Some hosts keep the driver's libraries outside the system's directories."""
    lab.environment["LD_LIBRARY_PATH"] = os.environ.get("LD_LIBRARY_PATH", "")
    return lab


def product():
    import torch

    if not torch.cuda.is_available():
        return None
    ones = torch.ones(512, 512, device="cuda")
    return (ones @ ones).sum().item()


@pytest.mark.each_user
def test_only_the_role_with_the_gpu_can_compute_on_it(lab, role, start):
    own, other = (1, 0), (0, 1)
    if role == "candidate":
        own, other = other, own
    assert lab.inside(role, product, memory_gb=8, **gpu_grant(*own)) == 512**3
    assert lab.inside(role, product, memory_gb=8, **gpu_grant(*other)) is None


def test_each_episode_gets_the_gpu_again_after_a_crash(lab):
    def script(candidate):
        found = []
        for seed in range(3):
            candidate.reset()
            found.append(candidate.attempt(crash=seed == 1))
        return found

    def handle(request):
        if request["op"] == "call":
            total = torch.ones(1000, device="cuda").sum().item()  # noqa: F821
            return os.abort() if request["crash"] else total

    prelude = "import os, torch"
    ran = lab.run(script, handle, prelude=prelude, episodes=3, memory_gb=8, **gpu_grant(0, 1))
    assert ran.value[::2] == [1000, 1000]
    assert ran.faults == [(1, "signal")]
