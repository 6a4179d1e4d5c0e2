"""Automatic augmentation, with DALI's names: RandAugment, TrivialAugment and AutoAugment.

They take 8-bit HWC images, on either device, and do not need `enable_conditionals`.
"""

from raydali.auto_aug import augmentations, auto_augment, core, rand_augment, trivial_augment

__all__ = ["augmentations", "auto_augment", "core", "rand_augment", "trivial_augment"]
