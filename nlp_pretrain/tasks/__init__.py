"""What is trained: a folder for each kind of run, with its `Task` and the cached stages that prepare its data."""
