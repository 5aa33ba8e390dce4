"""`leafsight train --help`. Hydra's own copies every config for each group that it lists, which takes a second."""

from collections import defaultdict
from pathlib import Path

from leafsight import configs

_HELP = """\
Train a plant-disease detector. Without data.path it uses generated demo data.

  leafsight train data.path=beans/
  leafsight train data.path=beans/ model=yolov5l6 strategy=hsrem
  leafsight train -m data.path=beans/ strategy=hsrem selection.theta=3,6,9

--hydra-help lists the other flags.

== Choices (group=choice) ==

{groups}

== Settings (key.subkey=value) ==
"""


def print_choices(config_dir: str | None) -> None:
    choices = defaultdict(set)
    for folder in filter(None, (*configs.__path__, config_dir)):
        for file in Path(folder).glob("*/*.yaml"):
            choices[file.parent.name].add(file.stem)
    print(_HELP.format(groups="\n".join(f"{group}: {', '.join(sorted(choices[group]))}" for group in sorted(choices))))
