"""What photos are for, and what labelling tools call that."""

ROLES = ("train", "val", "healthy", "select", "test")
LEARNT, SCORED = ("train", "healthy"), ("val", "select", "test")
_OTHER_NAMES = {"training": "train", "default": "train", "valid": "val", "validation": "val", "testing": "test"}


def role_named(name: str) -> str | None:
    """Of a key, a folder or a file's stem, such as `Validation` or `instances_train2017`."""
    word = name.lower().removeprefix("instances_").rstrip("0123456789")
    return word if word in ROLES else _OTHER_NAMES.get(word)
