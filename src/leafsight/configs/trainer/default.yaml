max_epochs: auto
accelerator: auto # Or cpu, cuda, mps.
precision: auto # Or 32-true, bf16-mixed, 16-mixed.
