"""From tables of engines to the scaling and the samples that networks are fitted on."""
