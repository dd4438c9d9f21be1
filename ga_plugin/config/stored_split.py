"""Recover the automatic split that a model was trained on."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ga_plugin.checkpoint.io import Checkpoint
from ga_plugin.checkpoint.work_dir import BEST_MODEL_FILENAME, SPLIT_FILENAME, is_last_checkpoint
from ga_plugin.datasets.reader import AnnotationReader
from ga_plugin.datasets.splits.holdout import Subsets, apply_subsets, match_file_names
from ga_plugin.datasets.splits.manifest import MANIFEST_KEY, SUBSETS, SplitManifest
from ga_plugin.datasets.splits.split import Split
from ga_plugin.errors import InputError
from ga_plugin.utils.files import FORMAT_KEY, check_format_version

SPLIT_FILE_FORMAT = 1


@dataclass(frozen=True)
class StoredSplit:
    """What a checkpoint and its run directory record about an automatic split."""

    seed: int
    manifest: SplitManifest | None  # None for a model whose split followed from file stems
    split_file: Path | None  # None for a model outside its run directory

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, path: Path) -> 'StoredSplit | None':
        """Return None if the data of `checkpoint`, which was read from `path`, had its own validation split."""
        dataset_meta = checkpoint['meta'].get('dataset_meta', {})
        if 'split_seed' not in dataset_meta:
            return None
        return cls(dataset_meta['split_seed'], read_manifest(checkpoint), _find_split_file(path))

    def read_file_names(self) -> dict[str, list[str]]:
        """Return the file names that split.json lists under 'train' and 'val'; empty lists without that file."""
        if self.split_file is None:
            return {subset: [] for subset in SUBSETS}
        try:
            content = json.loads(self.split_file.read_bytes())
            check_format_version(content.get(FORMAT_KEY, SPLIT_FILE_FORMAT), SPLIT_FILE_FORMAT, self.split_file)
            return {subset: [str(file_name) for file_name in content[subset]] for subset in SUBSETS}
        except (AttributeError, KeyError, TypeError, UnicodeDecodeError, json.JSONDecodeError) as error:
            raise InputError(
                f"{self.split_file} is corrupt ({error!r}); expected JSON with the lists 'train' and 'val'."
            ) from error

    def match_names(self, split: Split, reader: AnnotationReader) -> Subsets:
        """Return the subset of each image of `split` by its name, for a model without a manifest."""
        stem_split = reader.get_automatic_split(replace(split, holdout={'part': 'val', 'seed': self.seed}))
        subsets = match_file_names(stem_split.file_names, self.read_file_names())
        # No listed name matches the same data in another format. Its stems give the same split.
        return subsets if 'val' in subsets else stem_split.subsets

    def apply(self, split: Split, subset: str, subsets: Subsets, reader: AnnotationReader) -> Split:
        """Return `subset` of `split`, where `subsets` has the subset of each of its images."""
        file_names = [image.file_name for image in reader.read(split.unfiltered).images]
        return apply_subsets(split, subset, self.seed, file_names, subsets)

    def recover_manifest(self, training_data: Split, reader: AnnotationReader) -> SplitManifest | None:
        """Build the manifest from split.json and the run's `training_data`. None if that data is unreadable."""
        with suppress(InputError, OSError):
            split = self.apply(training_data, 'val', self.match_names(training_data, reader), reader)
            return reader.get_automatic_split(split).build_manifest()
        return None


def read_manifest(checkpoint: Checkpoint) -> SplitManifest | None:
    """Return the record of the images that `checkpoint` was trained and validated on, if it stores one."""
    text = checkpoint['meta'].get('dataset_meta', {}).get(MANIFEST_KEY)
    return None if text is None else SplitManifest.decode(text)


def _find_split_file(model_path: Path) -> Path | None:
    """A directory's split.json belongs to its best model and its last checkpoint. Others may be an earlier run's."""
    if model_path.name == BEST_MODEL_FILENAME:
        directories = [model_path.parent]
    else:  # A later run in the same directory saves its checkpoints in a subdirectory.
        directories = [parent for parent in model_path.absolute().parents[:2] if is_last_checkpoint(model_path, parent)]
    return next((path / SPLIT_FILENAME for path in directories if (path / SPLIT_FILENAME).is_file()), None)
