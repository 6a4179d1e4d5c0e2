"""The parts to make a policy of your own from."""

from raydali.auto_aug._augmentation import Augmentation, augmentation
from raydali.auto_aug._policy import Policy

__all__ = ["Augmentation", "Policy", "augmentation"]
