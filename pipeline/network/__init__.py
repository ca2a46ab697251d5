"""Everything that runs in torch: the warp, backbones, feature extraction, fine-tuning."""
