import gc

# Before the imports, which make a million objects and little garbage.
gc.set_threshold(100_000, 50, 100)
