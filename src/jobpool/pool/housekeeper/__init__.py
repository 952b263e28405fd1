"""What runs beside the workers: the housekeeper, and the config loader."""
