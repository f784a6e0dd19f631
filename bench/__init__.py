"""Times einfuse beside its peers. `python -m bench --help` runs it; `python -m bench.publish --help` reports it."""
