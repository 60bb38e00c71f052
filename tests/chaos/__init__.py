"""The chaos harness: `make chaos` runs `__main__`, and `test_chaos.py` runs a short round of it."""
