"""Running a trained pipeline."""
