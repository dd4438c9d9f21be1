"""List the images and videos that `predict` is given, with the output path of each."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ga_plugin.apis.predict.labels import WRITERS
from ga_plugin.datasets.formats.file_tree import walk_directory
from ga_plugin.datasets.io.frames import FrameReader, create_frame_reader, is_image_or_video
from ga_plugin.errors import InputError
from ga_plugin.utils.output_paths import OutputType
from ga_plugin.visualization.detections import assign_output_paths

DRAWN_DIRECTORY = 'drawn'


@dataclass(frozen=True)
class InputFile:
    """An input at `path` that is drawn to `output_path`. `frame_reader` is None for a still image."""

    path: Path
    output_path: Path
    frame_reader: FrameReader | None


def list_inputs(sources: Sequence[Path], out_dir: Path) -> list[InputFile]:
    """List the files and directories in `sources`. An output has its input's relative path, under `out_dir/drawn`."""
    relative_paths: dict[Path, Path] = {}
    for source in sources:
        if not source.exists():
            raise InputError(f"There is no file or directory '{source}'.")
        if source.is_dir():
            for path in _scan_directory(source, out_dir):
                relative_paths.setdefault(path, path.relative_to(source))
        else:
            relative_paths.setdefault(source, Path(source.name))
    if not relative_paths:
        raise InputError(f"Found no images or videos in '{sources[0]}'.")

    readers = {path: create_frame_reader(path) for path in relative_paths}
    output_names = {path: name.with_suffix('.mp4') if readers[path] else name for path, name in relative_paths.items()}
    output_paths = assign_output_paths(output_names, out_dir / DRAWN_DIRECTORY)
    return [InputFile(path, output_paths[path], reader) for path, reader in readers.items()]


def _scan_directory(root: Path, out_dir: Path) -> list[Path]:
    """Return the images and videos under `root`, and print how many other files it has. Hidden files do not count."""
    drawn_directory = (out_dir / DRAWN_DIRECTORY).resolve()
    label_directories = [(out_dir / name).resolve() for name in WRITERS]
    label_directories = [directory for directory in label_directories if not root.resolve().is_relative_to(directory)]
    paths = []
    ignored_counts: Counter[str] = Counter()
    for relative_directory, names in walk_directory(root):
        directory = (root / relative_directory).resolve()
        is_label_directory = any(map(directory.is_relative_to, label_directories))
        for name in names:
            path = root / relative_directory / name
            if is_label_directory or (directory.is_relative_to(drawn_directory) and OutputType.IMAGE.matches(path)):
                ignored_counts['in the output directories'] += 1
            elif is_image_or_video(path):
                paths.append(path)
            else:
                ignored_counts[f"with the suffix '{path.suffix.lower()}'"] += 1
    if ignored_counts or not paths:
        reasons = ', '.join(f'{count:,} {reason}' for reason, count in ignored_counts.most_common()) or 'none'
        print(f"'{root}' has {len(paths):,} images and videos. Ignored files: {reasons}.", file=sys.stderr)
    return paths
