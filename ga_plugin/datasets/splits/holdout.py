"""Split a dataset that has no validation images of its own.

`Split.holdout` holds `part` ('train' or 'val'), `seed`, and one of these:

- `grouped=True`: a new split, which keeps related images in one subset.
- `train_files` and `val_files`: a given split, as file names joined by newlines. Other images are in neither subset.
- nothing: the split by file stems, which models and saved configs without a split manifest refer to.
"""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ga_plugin.datasets.records import AnnotationFile, ImageRecord
from ga_plugin.datasets.splits.fingerprints import Fingerprint, compute_fingerprints
from ga_plugin.datasets.splits.image_groups import ImageRelations, Relation
from ga_plugin.datasets.splits.manifest import SUBSETS, SplitManifest
from ga_plugin.datasets.splits.split import Split
from ga_plugin.errors import InputError

VAL_FRACTION = 0.2  # the probability that a group is held out
MIN_VAL_FRACTION = 0.1
# With few groups, the draw can hold out far more than VAL_SHARE. The second limit applies if the first is too low.
MAX_VAL_FRACTIONS = (0.35, 0.5)
# The relations that form the groups, from the largest groups to the smallest. The first usable split is taken.
GROUPINGS = (
    (Relation.COPY, Relation.SIMILAR, Relation.VIDEO),
    (Relation.COPY, Relation.DUPLICATE, Relation.VIDEO),
    (Relation.COPY, Relation.VIDEO),
    (Relation.COPY, Relation.DUPLICATE, Relation.SEGMENT),
    (Relation.COPY, Relation.SEGMENT),
    (Relation.COPY, Relation.DUPLICATE),
    (Relation.COPY,),
)

Subsets = list[str | None]  # for each image: 'train', 'val', or None for neither


class AutomaticSplit:
    """Both subsets of the images in `content`, as `split.holdout` defines them.

    `find_image_paths` returns each image's path by its `file_name`. It is called only if pixels are needed.
    """

    def __init__(self, split: Split, content: AnnotationFile, find_image_paths: Callable[[], dict[str, str]]):
        self._split = split
        self._content = content
        self._find_image_paths = find_image_paths
        self._options = split.holdout or {}
        self.seed: int = self._options.get('seed', 0)
        self.file_names = [image.file_name for image in content.images]

    def select_subset(self, subset: str) -> AnnotationFile:
        """Return the content with only the images of `subset`."""
        images = zip(self._content.images, self.subsets, strict=True)
        return replace(self._content, images=[image for image, image_subset in images if image_subset == subset])

    @property
    def subsets(self) -> Subsets:
        """The subset of each image."""
        return self._assignment[0]

    @property
    def summary(self) -> str:
        """A log message with the subset sizes and the grouping."""
        counts = Counter(self.subsets)
        return (
            f'The automatic split has {counts["train"]:,} training and {counts["val"]:,} validation images. '
            f'{self._assignment[1]}'
        ).rstrip()

    @cached_property
    def fingerprints(self) -> list[Fingerprint]:
        """The fingerprint of each image."""
        return compute_fingerprints(self._paths)

    def build_manifest(self) -> SplitManifest:
        """Return the record of this split that a checkpoint stores."""
        return SplitManifest.build(self.file_names, self.fingerprints, self.subsets, self._relations.is_fixed_camera)

    def complete_subsets(self, fixed_subsets: Subsets) -> tuple[Subsets, str]:
        """Return a new split that agrees with `fixed_subsets`, and a description of its groups.

        An image that is fixed decides for its whole group, and 'train' takes precedence. 'val' may stay empty.
        """
        class_names = [_get_class_names(image) for image in self._content.images]
        val_indices, description = _split_by_groups(self._relations, class_names, self.seed, fixed_subsets)
        return ['val' if index in val_indices else 'train' for index in range(len(class_names))], description

    @cached_property
    def _paths(self) -> list[str]:
        paths = self._find_image_paths()
        return [paths[file_name] for file_name in self.file_names]

    @cached_property
    def _relations(self) -> ImageRelations:
        return ImageRelations([os.path.relpath(path, self._split.images) for path in self._paths], self.fingerprints)

    @cached_property
    def _assignment(self) -> tuple[Subsets, str]:
        """The subsets, and a description of how they were chosen."""
        if 'val_files' in self._options:
            subsets = match_file_names(
                self.file_names, {subset: self._options[f'{subset}_files'].split('\n') for subset in SUBSETS}
            )
            other_count = subsets.count(None)
            return subsets, f'{other_count:,} other images are in neither subset.' if other_count else ''
        class_names = [_get_class_names(image) for image in self._content.images]
        if self._options.get('grouped'):
            val_indices, description = _split_by_groups(self._relations, class_names, self.seed, [])
        else:
            val_indices = _split_by_stems(self.file_names, class_names, self.seed)
            description = 'It follows from the file stems.'
        if not any(class_names[index] for index in val_indices):
            raise InputError(
                f'{self._split.annotations} has no validation split, and too few labeled images '
                f'({sum(map(bool, class_names))}) to hold one out and keep every class in training.'
            )
        return ['val' if index in val_indices else 'train' for index in range(len(class_names))], description


def apply_subsets(split: Split, subset: str, seed: int, file_names: Sequence[str], subsets: Subsets) -> Split:
    """Return `subset` of `split`, where `subsets` gives the subset of each image in `file_names`."""
    holdout: dict[str, Any] = {'part': subset, 'seed': seed}
    for name in SUBSETS:
        # One string, because mmengine's config formatter is slow on a long list.
        images = zip(file_names, subsets, strict=True)
        holdout[f'{name}_files'] = '\n'.join(file_name for file_name, image_subset in images if image_subset == name)
    return replace(split, holdout=holdout)


def match_file_names(file_names: Sequence[str], names_by_subset: Mapping[str, Sequence[str]]) -> Subsets:
    """Return the key of `names_by_subset` that lists each of `file_names`, or None."""
    subsets = {file_name: subset for subset in SUBSETS for file_name in names_by_subset[subset]}
    return [subsets.get(file_name) for file_name in file_names]


def _get_class_names(image: ImageRecord) -> set[str]:
    return {annotation.name for annotation in image.annotations if not annotation.is_ignored}


def _draw_uniform(key: str, seed: int) -> float:
    """Return a pseudorandom value in [0, 1) that depends only on `key` and `seed`."""
    digest = hashlib.sha256(f'{seed}/{key}'.encode(errors='surrogatepass')).digest()
    return int.from_bytes(digest[:4], 'big') / 2**32


def _split_by_groups(
    relations: ImageRelations, class_names: list[set[str]], seed: int, fixed_subsets: Subsets
) -> tuple[set[int], str]:
    """Return the validation indices under the first usable grouping, and a description of its groups."""
    too_small = None
    for grouping in (*GROUPINGS, ()):
        # A small validation set is better than one with copies of training images.
        if not grouping and (too_small or any(fixed_subsets)):
            break
        groups = relations.build_groups(grouping)
        draws = [_draw_uniform(relations.get_group_key(group, grouping), seed) for group in groups]
        val_indices = _select_groups(sorted(zip(draws, groups, strict=True)), class_names, fixed_subsets)
        if any(class_names[index] for index in val_indices):
            result = val_indices, _describe_groups(groups, grouping, relations.is_fixed_camera)
            if len(val_indices) >= MIN_VAL_FRACTION * len(class_names):
                return result
            too_small = too_small or result
    return too_small or (set(), '')


def _select_groups(
    drawn_groups: list[tuple[float, list[int]]], class_names: list[set[str]], fixed_subsets: Subsets
) -> set[int]:
    """Hold out each group whose draw is below `VAL_FRACTION`, so that added images move no other group.

    The exceptions keep `fixed_subsets`, every class in training, and the validation fraction within its limits.
    """
    val_indices: set[int] = set()
    free_groups = []
    for draw, group in drawn_groups:
        group_subsets = {fixed_subsets[index] for index in group} - {None} if fixed_subsets else set()
        if group_subsets == {'val'}:
            val_indices.update(group)
        elif not group_subsets:
            free_groups.append((draw, group))
    train_counts = Counter(
        name for index, names in enumerate(class_names) if index not in val_indices for name in names
    )
    has_boxes = any(class_names[index] for index in val_indices)
    for max_fraction in MAX_VAL_FRACTIONS:
        for draw, group in free_groups:
            group_counts = Counter(name for index in group for name in class_names[index])
            is_drawn = draw < VAL_FRACTION and max_fraction == MAX_VAL_FRACTIONS[0]
            is_needed = len(val_indices) < MIN_VAL_FRACTION * len(class_names) or not has_boxes
            if group[0] in val_indices or not (is_drawn or (is_needed and group_counts)):
                continue
            is_too_large = len(val_indices) + len(group) > max_fraction * len(class_names)
            if is_too_large or any(train_counts[name] <= count for name, count in group_counts.items()):
                continue
            val_indices.update(group)
            train_counts.subtract(group_counts)
            has_boxes = has_boxes or bool(group_counts)
    return val_indices


def _describe_groups(groups: list[list[int]], grouping: Sequence[Relation], is_fixed_camera: bool) -> str:
    if not grouping:
        return 'It is by single images, because no split keeps the copies of each image together.'
    if is_fixed_camera:
        grouping = [Relation.DUPLICATE if relation is Relation.SIMILAR else relation for relation in grouping]
    sizes = [len(group) for group in groups]
    return (
        f'It keeps {len(groups):,} groups whole, of which {sum(size > 1 for size in sizes):,} have several images '
        f'(at most {max(sizes):,}). Grouped: {"; ".join(relation.value for relation in grouping)}.'
    )


def _split_by_stems(file_names: Sequence[str], class_names: list[set[str]], seed: int) -> set[int]:
    """Return the validation indices of a model without a split manifest. Stored models depend on this exact rule."""
    draws = [_draw_uniform(Path(file_name).stem, seed) for file_name in file_names]
    train_counts = Counter(name for names in class_names for name in names)
    val_indices = set()
    has_boxes = False
    for index in sorted(range(len(draws)), key=draws.__getitem__):
        names = class_names[index]
        is_selected = draws[index] < VAL_FRACTION or (names and not has_boxes)
        if is_selected and all(train_counts[name] > 1 for name in names):
            val_indices.add(index)
            train_counts.subtract(names)
            has_boxes = has_boxes or bool(names)
    return val_indices
