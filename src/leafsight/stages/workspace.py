"""What a stage may use that has no bearing on its result, and the parts that Hydra builds for it."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from hydra.errors import HydraException
from hydra.utils import instantiate
from lightning import Callback, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities import disable_possible_user_warnings
from pydantic import ValidationError

from leafsight.core.errors import InputError
from leafsight.core.settings import Component
from leafsight.data.photo_cache import PhotoCache
from leafsight.pipeline.fingerprint import code_fingerprint

UNSEEN = {"fingerprint": False}


@dataclass(frozen=True)
class Workspace:
    photos: PhotoCache = field(metadata=UNSEEN)
    device: str = field(metadata=UNSEEN)
    workers: int = field(metadata=UNSEEN)
    loggers: Sequence[Component] = field(metadata=UNSEEN)
    name: str = field(default="", metadata=UNSEEN)

    def trainer(self, callbacks: Sequence[Callback], **arguments: Any) -> Trainer:
        for package in ("lightning.pytorch", "lightning.fabric"):
            logging.getLogger(package).setLevel(logging.WARNING)
        disable_possible_user_warnings()
        warnings.filterwarnings("ignore", module=r"lightning\.pytorch\.utilities\._pytree")
        return Trainer(
            accelerator=self.device,
            devices=1,
            plugins=[LightningEnvironment()],  # One process, whatever cluster variables are set.
            callbacks=list(callbacks),
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
            num_sanity_val_steps=0,
            **{"logger": False, **arguments},
        )


@dataclass(frozen=True)
class Part:
    """A configured object, with the hash of the package that defines it, which may be the user's own."""

    config: Component
    code: str

    @classmethod
    def checked(cls, key: str, config: Component) -> "Part":
        try:
            instantiate(config)
        except HydraException as error:
            cause = error.__cause__ or error
            if isinstance(cause, ValidationError):
                fault = cause.errors()[0]
                raise InputError(f"{key}.{fault['loc'][0]}={fault['input']}: {fault['msg']}.") from None
            raise InputError(f"{key}: can't build {config.get('_target_')} ({cause}).") from None
        package = config["_target_"].partition(".")[0]
        return cls(config, "" if package == "lightning" else code_fingerprint(package))

    def build(self) -> Any:
        return instantiate(self.config)
