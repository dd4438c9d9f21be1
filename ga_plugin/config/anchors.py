"""A config's anchor generator, and the image resolution at which it is applied."""

from dataclasses import dataclass
from typing import Any

from mmcv.image import rescale_size
from mmdet.registry import TASK_UTILS
from mmengine.config import Config

from ga_plugin.config.building import convert_build_errors
from ga_plugin.errors import InputError
from ga_plugin.models.head_settings import get_guided_head_defaults
from ga_plugin.models.introspection import fill_defaults
from ga_plugin.utils.config_tree import find_fixed_resize

DENSE_HEAD_NAMES = ('rpn_head', 'bbox_head')


@dataclass(frozen=True)
class AnchorSettings:
    """The anchor generator of a config's dense head."""

    key: str  # the generator's dotted config key
    options: dict[str, Any]  # the generator's config
    generator: Any  # any of MMDetection's sliding-window generators
    guided: bool  # the head predicts anchor shapes, and these anchors only select its shape targets
    resize_cfg: dict[str, Any] | None  # the Resize transform of the training images

    @classmethod
    def from_config(cls, config: Config) -> 'AnchorSettings':
        """Build the generator of the first head in `config` that has one."""
        for head_name in DENSE_HEAD_NAMES:
            head_cfg = fill_defaults(config.model.get(head_name) or {})
            generator_cfg = head_cfg.get('anchor_generator')
            if generator_cfg:
                with convert_build_errors(config):
                    generator = TASK_UTILS.build(generator_cfg)
                is_guided = bool(get_guided_head_defaults(config) and head_cfg.get('with_shape', True))
                resize_cfg = find_fixed_resize(config, ('train', 'val'))
                return cls(f'model.{head_name}.anchor_generator', generator_cfg, generator, is_guided, resize_cfg)
        raise InputError("The config has no anchors: neither its rpn_head nor its bbox_head has an 'anchor_generator'.")

    @property
    def strides(self) -> list[int]:
        """The stride of each level."""
        return [stride for stride, _ in self.generator.strides]

    def compute_resized_size(self, width: int, height: int) -> tuple[int, int]:
        """Return the (width, height) of an image after the Resize transform."""
        if self.resize_cfg is None:
            return width, height
        scale = self.resize_cfg['scale']
        scale = (scale, scale) if isinstance(scale, int) else tuple(scale)
        return rescale_size((width, height), scale) if self.resize_cfg.get('keep_ratio') else scale
