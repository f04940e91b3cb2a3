"""The training loop, which runs alone or under any `torch.distributed` group."""
