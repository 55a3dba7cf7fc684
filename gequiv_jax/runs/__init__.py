"""What is stored: the settings, the run folder, checkpoints, format versions, and safe writing."""
