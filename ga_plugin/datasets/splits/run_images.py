"""The training and the validation images of a run, compared by content."""

from collections.abc import Sequence

from ga_plugin.datasets.splits.fingerprints import compute_fingerprints
from ga_plugin.datasets.splits.image_groups import ImageRelations, Relation
from ga_plugin.datasets.splits.manifest import SplitManifest


class RunImages:
    """Reads the fingerprints of the files `train_paths` and `val_paths`."""

    def __init__(self, train_paths: Sequence[str], val_paths: Sequence[str]):
        self._paths = [*train_paths, *val_paths]
        self._subsets = ['train'] * len(train_paths) + ['val'] * len(val_paths)
        self._fingerprints = compute_fingerprints(self._paths)
        self._relations = ImageRelations(self._paths, self._fingerprints)

    def build_manifest(self) -> SplitManifest:
        """Return the record of these images that a checkpoint stores."""
        return SplitManifest.build(self._paths, self._fingerprints, self._subsets, self._relations.is_fixed_camera)

    def find_leaks(self) -> list[str]:
        """Return a log message if validation images have a copy or a near-duplicate in training."""
        leaks: dict[int, int] = {}
        # Exact copies come first, so that the example is the clearest one.
        for grouping in ([Relation.COPY], [Relation.COPY, Relation.SIMILAR]):
            for group in self._relations.build_groups(grouping):
                for index in group:
                    if (self._subsets[group[0]], self._subsets[index]) == ('train', 'val'):
                        leaks.setdefault(index, group[0])
        if not leaks:
            return []
        val_index, train_index = next(iter(leaks.items()))
        return [
            f'{len(leaks):,} validation images are also training images, or near-duplicates of them, such as '
            f"'{self._paths[val_index]}' and '{self._paths[train_index]}'. The model has seen them, so its AP will be "
            'too high.'
        ]
