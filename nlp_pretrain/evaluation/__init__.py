"""Whether a run's result beats the alternatives: training and scoring them, the learning curve and the verdict."""
