"""What the adapters for Harbor and NeMo Gym share."""

from __future__ import annotations

import re

# A workspace may wait long for a model, and it ends with its process anyway. In seconds.
NEVER_IDLE = 30 * 24 * 3600

_SHIPPED_TOOLCHAIN = re.compile(r"[a-z]+-gcc\d+")


def rootfs_of_image(image: str) -> str:
    """Returns the `--rootfs` for an image's name. It is pulled if the store lacks it, and never taken for a path."""
    if _SHIPPED_TOOLCHAIN.fullmatch(image):
        return image
    return "docker://" + image.removeprefix("docker://")


def user_name(user: str | int | None) -> str | None:
    return None if user is None else str(user)
