"""Assign images to subsets, for the formats that have label files per image."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ga_plugin.datasets.formats.file_tree import DEFAULT_SUBSET, FileTree, ImageMatch, get_directory_split
from ga_plugin.datasets.records import AnnotationFile, ImageRecord
from ga_plugin.errors import InputError


class Sample(NamedTuple):
    """An image with one of its label files."""

    image: str  # relative to the image tree's root
    label_file: str | None = None  # absolute; None for a background image
    directory_split: str | None = None
    error: str | None = None  # raised when a subset that holds the sample is read, so that other subsets stay usable


Subsets = dict[str, list[Sample]]


@dataclass(frozen=True)
class SampleIndex:
    """All samples of a dataset, and those of each subset. `subsets` is empty if the data names none."""

    samples: list[Sample]
    subsets: Subsets = field(default_factory=dict)
    declared_root: Path | None = None  # the dataset's directory, if a data.yaml declares it

    def group_label_files(self, subset: str | None) -> dict[str, list[str]]:
        """Return the label files of each image in `subset`, or in the whole dataset for None."""
        label_files: dict[str, list[str]] = {}
        for sample in self.samples if subset is None else self.subsets.get(subset, ()):
            if sample.error:
                raise InputError(sample.error)
            image_label_files = label_files.setdefault(sample.image, [])
            if sample.label_file and sample.label_file not in image_label_files:
                image_label_files.append(sample.label_file)
        return label_files


def assign_subsets(samples: list[Sample], listed: Subsets) -> SampleIndex:
    """List files take precedence. An image in no list takes its directory's split, unless a list declares that split.

    Args:
        samples: Every labeled image.
        listed: The samples that list files declare, by subset.
    """
    listed_images = _collect_images(listed.values())
    subsets = defaultdict(list, listed)
    for sample in samples:
        subset = sample.directory_split or DEFAULT_SUBSET
        if subset not in listed and sample.image not in listed_images:
            subsets[subset].append(sample)
    if not listed and subsets.keys() in ({DEFAULT_SUBSET}, {'val'}):
        return SampleIndex(samples)
    return SampleIndex(samples, derive_training_subset(subsets))


def derive_training_subset(subsets: Subsets) -> Subsets:
    """Without a 'train' subset, training reads 'trainval' or the default subset: remove evaluation images from it."""
    subsets = dict(subsets)
    evaluation_images = _collect_images(subsets.get(name, []) for name in ('val', 'test'))

    def exclude_evaluation_images(samples: list[Sample]) -> list[Sample]:
        return [sample for sample in samples if sample.image not in evaluation_images]

    if 'train' not in subsets and {'trainval', 'val'} <= subsets.keys():
        subsets['train'] = exclude_evaluation_images(subsets['trainval'])
    if DEFAULT_SUBSET in subsets:
        subsets[DEFAULT_SUBSET] = exclude_evaluation_images(subsets[DEFAULT_SUBSET])
    return subsets


def _collect_images(subsets: Iterable[Sequence[Sample]]) -> set[str]:
    return {sample.image for samples in subsets for sample in samples}


def build_label_samples(
    labels: FileTree, images: FileTree, suffix: str, match_image: Callable[[str], ImageMatch | None]
) -> list[Sample]:
    """Pair each label file with its image.

    Args:
        labels: Holds the label files.
        images: Holds the images.
        suffix: That of the label files.
        match_image: Takes a label file's relative path. Returns None for a file of another format.
    """
    samples = []
    searched_label_files = {}
    for label_path in labels.list_files(suffix):
        label_file = labels.get_absolute_path(label_path)
        split = get_directory_split(label_path)
        try:
            match = match_image(label_path)
        except InputError as error:
            samples.append(Sample(label_path, label_file, split, str(error)))
            continue
        if match and not match.is_exact:
            searched_label_files[len(samples)] = label_file
        if match:
            samples.append(Sample(match.image, label_file, split or get_directory_split(match.image)))

    # If day2/a.png is missing, day2/a.xml must not be joined with day1/a.xml as a second label file of day1/a.png.
    label_counts = Counter(sample.image for sample in samples)
    for index, label_file in searched_label_files.items():
        image, _, split, _ = samples[index]
        if label_counts[image] > 1 and _has_nearer_images(Path(label_file), image, images):
            message = f"{label_file} has no image; the only match, '{image}', belongs to another label file."
            samples[index] = Sample(labels.get_relative_path(label_file), label_file, split, message)
    return samples


def _has_nearer_images(label_file: Path, image: str, images: FileTree) -> bool:
    """Whether a directory above `label_file` has images, but not `image`."""
    image_path = Path(images.get_absolute_path(image))
    return not images.image_directories.isdisjoint(set(label_file.parents) - set(image_path.parents))


def search_label_image(images: FileTree, label_path: str, name: str, any_suffix: bool = True) -> ImageMatch | None:
    """Search for the image `name` of the label file at `label_path`, outside the directories of other splits."""
    match = images.search_image(name, label_path, get_directory_split(label_path), any_suffix)
    return match if match and not match.is_foreign else None


def read_label_files(
    label_files: Mapping[str, Sequence[str]], read_file: Callable[[str, str, Counter[str]], ImageRecord | None]
) -> AnnotationFile:
    """Join the label files of each image into one record. A box that several of them repeat counts once.

    Args:
        label_files: The label files of each image.
        read_file: Takes a label file, its image and the correction counts. Returns None for a file of another format.
    """
    records = []
    correction_counts = Counter[str]()
    for image, paths in label_files.items():
        if not paths:
            correction_counts['listed images have no label file, and count as background'] += 1
            records.append(ImageRecord(image, image))
            continue
        file_records = [record for path in paths if (record := read_file(path, image, correction_counts))]
        if len(file_records) > 1:
            correction_counts['images have several label files, which are merged'] += 1
        for other in file_records[1:]:
            _merge_record(file_records[0], other, paths)
        records += file_records[:1]
    return AnnotationFile(records, None, correction_counts)


def _merge_record(record: ImageRecord, other: ImageRecord, paths: Sequence[str]) -> None:
    sizes = {(item.width, item.height) for item in (record, other) if item.width and item.height}
    if len(sizes) > 1:
        raise InputError(
            f"The label files {list(paths)} state the sizes {sorted(sizes)} for '{record.file_name}'; expected one."
        )
    known_boxes = {(annotation.name, annotation.bbox) for annotation in record.annotations}
    try:
        for annotation in other.annotations:
            if (annotation.name, annotation.bbox) not in known_boxes:
                record.add_annotation(annotation)
    except ValueError as error:
        raise InputError(f'{paths[0]}: {error}.') from error
