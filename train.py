"""`python train.py …` is `leafsight train …`."""

from leafsight.cli.train import main

if __name__ == "__main__":
    main()
