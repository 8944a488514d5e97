"""Programs from `torch.export`, saved as .pt2 files."""
