"""Where a stage runs: in this process, or in one for each device."""
