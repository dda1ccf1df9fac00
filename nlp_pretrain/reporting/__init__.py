"""The console, log files, TensorBoard and the HTML report. Reporters observe a run's events, and never steer it."""
