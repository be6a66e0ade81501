"""A recipe for each task, with the amounts of generated data that take a CPU some seconds."""

from typing import NamedTuple

from benchmarks.setting import Setting
from vitrail.config import Config, layer
from vitrail.recipes import load_recipe

ONE_STAGE: Config = {"stages": dict.fromkeys(("adapt", "camera", "orientation"))}


class Task(NamedTuple):
    recipe: str
    dataset: str
    images: str  # the folder of the evaluation images
    batch: int
    epoch: int  # images
    few: int
    many: int

    def recipe_on(self, setting: Setting, count: int) -> Config:
        data: Config = {"root": str(setting.generated(self.dataset, count)), "batch_size": min(self.batch, count)}
        recipe = layer(load_recipe(self.recipe), {"data": data})
        if self.dataset != "veri776":
            return recipe
        return layer(recipe, {"data": {"images_per_identity": 4}}, ONE_STAGE) | {"post_processing": {}}


TASKS = {
    "classes": Task("deit-s", "imagenet", "val", 32, 96, 4, 256),
    "boxes": Task("detr-r50", "coco", "val2017", 2, 6, 1, 12),
    "instances": Task("knet-r50-instance", "coco-masks", "val2017", 1, 2, 1, 6),
    "semantic": Task("maskformer-r50-ade20k", "ade20k", "images/validation", 2, 6, 1, 12),
    "panoptic": Task("maskformer-r50-panoptic", "coco-panoptic", "val2017", 1, 2, 1, 6),
    "lanes": Task("lstr", "tusimple", "clips", 16, 128, 2, 256),
    "identities": Task("dmt-vit", "veri776", "image_test", 8, 16, 8, 32),
}
