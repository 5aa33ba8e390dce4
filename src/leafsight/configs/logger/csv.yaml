# Each training's curves are in the run's logs/ folder, whatever the logger.
wandb: null
