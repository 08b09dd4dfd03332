"""The parts of benchmarks/peers.py. They run in the peers' environment."""
