"""Select the splits that the data flags of a command refer to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ga_plugin.datasets.reader import AnnotationReader
from ga_plugin.datasets.splits.holdout import VAL_FRACTION
from ga_plugin.datasets.splits.split import Split
from ga_plugin.errors import InputError


@dataclass(frozen=True)
class DataSource:
    """The flags of one dataset. `train_ann`, `val_ann` and `images` may be relative to `root`, which is `--data`."""

    root: Path | None = None
    train_ann: Path | None = None
    val_ann: Path | None = None
    images: Path | None = None
    split_seed: int = 0

    def __bool__(self) -> bool:
        return any((self.root, self.train_ann, self.val_ann, self.images))

    def get_training_splits(self, reader: AnnotationReader) -> tuple[Split, Split]:
        """Return the training and the validation split. A test split is never used for either."""
        train = self.find('train', reader)
        val = self.find('val', reader)
        if train and val:
            return train, val
        unsplit = train or self.find('trainval', reader) or self.find(None, reader)
        if not unsplit and not self.val_ann:  # The only split is named 'val', so it is split automatically.
            unsplit = val
            val = None
        if not unsplit and (test := self.find('test', reader)):
            raise InputError(
                f'The only annotations are those of a test split, {test}, which training never reads. To train on '
                'them, name them with --train-ann.'
            )
        if not unsplit:
            raise self.build_missing_split_error('train')
        if val:
            return unsplit, val
        reader.log(
            f'{unsplit} has no validation split, so about {VAL_FRACTION:.0%} of its images are held out, by '
            f'--split-seed {self.split_seed}. The run lists them in split.json.'
        )
        options = {'seed': self.split_seed, 'grouped': True}
        train, val = (replace(unsplit, holdout={'part': subset, **options}) for subset in ('train', 'val'))
        return train, val

    def find(self, name: str | None, reader: AnnotationReader) -> Split | None:
        """Return the split `name` ('train', 'val', 'trainval' or 'test') if it exists. None selects unsplit data."""
        if self.root and not self.root.exists():
            raise InputError(f"--data: there is no directory or file '{self.root}'.")
        flag_value = {'train': self.train_ann, 'val': self.val_ann}.get(name or '')
        if flag_value:
            path = self._resolve_path(flag_value, f'--{name}-ann')
            splits = reader.find_splits(path)
            candidates = splits.get(name) or [split for named_splits in splits.values() for split in named_splits]
            if self.root and path.suffix == '.json' and path.absolute().is_relative_to(self.root.absolute()):
                candidates = [Split(path, self.root)]
        else:
            candidates = reader.find_splits(self.root).get(name, []) if self.root else []
        if len(candidates) > 1:
            first, second = (split.annotations for split in candidates[:2])
            raise InputError(
                f"Both '{first}' and '{second}' could hold the {name or 'dataset'} annotations. Name one with --data, "
                'or with --train-ann and --val-ann.'
            )
        if candidates and self.images:
            return replace(candidates[0], images=self._resolve_path(self.images, '--images'))
        return candidates[0] if candidates else None

    def build_missing_split_error(self, name: str) -> InputError:
        """Return the error to raise if the split `name` does not exist."""
        return InputError(
            f"Found no {name} annotations in '{self.root or '.'}'. They may be COCO JSON, YOLO text files with a "
            "data.yaml or a classes.txt, Pascal VOC XML, or labelme's JSON. Labels that predict saved are read only if "
            '--data names their own directory.'
        )

    def _resolve_path(self, path: Path, flag: str) -> Path:
        for candidate in ((self.root or Path()) / path, path):
            if candidate.exists():
                return candidate
        raise InputError(f"{flag}: '{path}' does not exist.")


def build_data_sources(
    roots: Sequence[str | Path],
    train_ann: str | Path | None = None,
    val_ann: str | Path | None = None,
    images: str | Path | None = None,
    split_seed: int = 0,
) -> list[DataSource]:
    """Return one source for each distinct value of `--data` in `roots`. The list is empty without any data flag."""
    paths = [Path(path) if path else None for path in (train_ann, val_ann, images)]
    unique_roots = {Path(root).resolve(): Path(root) for root in roots}.values()
    if len(unique_roots) > 1 and any(paths):
        raise InputError(
            f'--train-ann, --val-ann and --images describe one dataset, but --data names {len(unique_roots)}. '
            'Convert that dataset with check-data --save-as coco, and pass the result to --data.'
        )
    sources = [DataSource(root, paths[0], paths[1], paths[2], split_seed) for root in unique_roots or [None]]
    return [source for source in sources if source]
