"""Running a bundle: from cycles to predictions, on the CPU or a GPU."""
