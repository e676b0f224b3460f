"""Inter-process RPC and serialization."""
