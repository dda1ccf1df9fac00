"""The fused engine on CPUs."""
