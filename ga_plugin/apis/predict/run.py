"""Detect in batches, while one thread reads the next inputs and another draws and writes the previous results."""

import itertools
import json
import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from PIL import Image

from ga_plugin.apis.detections import Detections
from ga_plugin.apis.detector import Detector, LoadedImage
from ga_plugin.apis.predict.inputs import DRAWN_DIRECTORY, InputFile, list_inputs
from ga_plugin.apis.predict.labels import WRITERS, LabelWriter
from ga_plugin.datasets.io.frames import FrameReader, iter_frames
from ga_plugin.datasets.io.video_writer import VideoWriter
from ga_plugin.engine.progress import ProgressBar
from ga_plugin.errors import InputError
from ga_plugin.utils.files import replace_atomically
from ga_plugin.utils.logging import VerboseMessage
from ga_plugin.utils.output_paths import OutputType, check_output_paths
from ga_plugin.visualization.detections import save_image

BATCHES_PER_CHUNK = 4  # images of one size are batched within a chunk
MAX_CHUNK_PIXELS = 30_000_000  # bounds the memory of a chunk of large images


@dataclass(frozen=True)
class _Sample:
    """A still image or a video frame."""

    image: LoadedImage
    save_drawing: Callable[[Image.Image], None]


@dataclass(frozen=True)
class _Failure:
    """A file that could not be read, or only in part."""

    path: Path
    error: InputError


_Chunk = list[_Sample | _Failure]


def predict(
    detector: Detector,
    sources: Sequence[Path],
    out_dir: Path,
    batch_size: int | None = None,
    score_thr: float | None = None,
    save_as: str | None = None,
    frame_stride: int = 1,
) -> None:
    """Write predictions.json and the drawn detections for the files and directories in `sources` to `out_dir`.

    Each record is appended to a journal at once, and predictions.json is replaced only when all are written.

    Args:
        batch_size: The maximum number of images in one forward pass. By default, that of `detector`.
        score_thr: The lowest score that is drawn or saved as a label. By default, that of `detector`.
        save_as: A key of `WRITERS`, to also write the detections as a dataset.
        frame_stride: Process only every `frame_stride`-th frame of a video.
    """
    score_thr = detector.score_thr if score_thr is None else score_thr
    batch_size = detector.batch_size if batch_size is None else batch_size
    for flag, count in (('--batch-size', batch_size), ('--frame-stride', frame_stride)):
        if count < 1:
            raise InputError(f'{flag} is {count}; expected 1 or more.')
    if not 0 <= score_thr <= 1:
        raise InputError(f'--pred-score-thr is {score_thr}; expected a value from 0 to 1.')
    results_path = out_dir / 'predictions.json'
    inputs = list_inputs(sources, out_dir)
    label_writer = WRITERS[save_as](out_dir / save_as, detector.classes) if save_as else None
    if label_writer and label_writer.directory.exists():
        raise InputError(
            f"'{label_writer.directory}' exists, and its labels may have been corrected. Use another --out-dir."
        )
    drawn_outputs = [(file.output_path, OutputType.IMAGE) for file in inputs]
    check_output_paths([(results_path, OutputType.PREDICTIONS), *drawn_outputs], [file.path for file in inputs])
    for message in detector.log_messages:
        if not isinstance(message, VerboseMessage):
            print(message, file=sys.stderr)

    out_dir.mkdir(parents=True, exist_ok=True)
    journal_path = out_dir / f'predictions_{time.strftime("%Y%m%d_%H%M%S")}_{os.getpid()}.jsonl'
    start_time = time.perf_counter()
    with journal_path.open('a', encoding='utf-8', buffering=1) as journal, ProgressBar('Detecting', len(inputs)) as bar:
        pipeline = _Pipeline(detector, batch_size, frame_stride, score_thr, journal, label_writer, bar)
        try:
            pipeline.process_inputs(inputs)
            _convert_journal(journal_path, results_path)
        except BaseException:
            counts = f'{pipeline.image_count:,} of {pipeline.expected_count:,}'
            print(f'The results of {counts} images are in {journal_path}.', file=sys.stderr)
            raise
        finally:
            if label_writer:
                label_writer.write_metadata()
    journal_path.unlink()

    seconds = time.perf_counter() - start_time
    model_fraction = pipeline.model_seconds / seconds
    print(f'{pipeline.image_count:,} images took {seconds:.1f} s, {model_fraction:.0%} of it in the model.')
    print(f'Wrote {results_path}, and drew the detections from score {score_thr:.2f} in {out_dir / DRAWN_DIRECTORY}')
    if label_writer:
        print(f'Wrote them as labels to {label_writer.directory}. They are predictions: review them before training.')
    failed_paths = pipeline.failed_paths
    if failed_paths:
        raise InputError(
            f"{len(failed_paths)} of {len(inputs)} files could not be read completely, first '{failed_paths[0]}'."
        )


class _Pipeline:
    """The three stages: load in a reader thread, detect in the caller's thread, and write in a writer thread."""

    def __init__(
        self,
        detector: Detector,
        batch_size: int,
        frame_stride: int,
        score_thr: float,
        journal: TextIO,
        label_writer: LabelWriter | None,
        bar: ProgressBar,
    ):
        self.detector = detector
        self.batch_size = batch_size
        self.frame_stride = frame_stride
        self.score_thr = score_thr
        self.journal = journal
        self.label_writer = label_writer
        self.bar = bar
        self.image_count = 0
        self.expected_count = 0
        self.model_seconds = 0.0
        self.failed_paths: list[Path] = []

    def process_inputs(self, inputs: Sequence[InputFile]) -> None:
        self.expected_count = len(inputs)
        # Consecutive still images form one group, and each video a group of its own.
        for frame_reader, files in itertools.groupby(inputs, lambda file: file.frame_reader):
            if frame_reader is None:
                self._process_samples(map(self._load_image, files))
                continue
            file = next(files)
            try:
                with VideoWriter(file.output_path) as video_writer:
                    self._process_samples(self._load_frames(frame_reader, video_writer))
            except InputError as error:
                self._write_failure(_Failure(file.path, error))

    def _load_image(self, file: InputFile) -> _Sample | _Failure:
        try:
            image = self.detector.load(file.path)
        except InputError as error:
            return _Failure(file.path, error)
        return _Sample(image, partial(save_image, path=file.output_path))

    def _load_frames(self, reader: FrameReader, writer: VideoWriter) -> Iterator[_Sample | _Failure]:
        other_image_count = self.expected_count - 1
        try:
            for index, frame in iter_frames(reader, self.frame_stride):
                frame_count = max(reader.frame_count, index + 1)
                self.expected_count = other_image_count + math.ceil(frame_count / self.frame_stride)
                image = self.detector.load_frame(reader.path, index, frame)
                yield _Sample(image, partial(writer.write_frame, source=frame))
        except InputError as error:
            yield _Failure(reader.path, error)

    def _process_samples(self, samples: Iterable[_Sample | _Failure]) -> None:
        with ThreadPoolExecutor(1) as executor:
            pending_write = executor.submit(self._write_chunk, [], [])
            for chunk in _prefetch_chunks(_split_chunks(samples, self.batch_size * BATCHES_PER_CHUNK)):
                start_time = time.perf_counter()
                images = [sample.image for sample in chunk if isinstance(sample, _Sample)]
                results = self.detector.detect(images, self.batch_size)
                self.model_seconds += time.perf_counter() - start_time
                pending_write.result()
                self.bar.update(completed=self.image_count + len(images), total=self.expected_count)
                pending_write = executor.submit(self._write_chunk, chunk, results)
            pending_write.result()

    def _write_chunk(self, chunk: _Chunk, results: list[Detections]) -> None:
        remaining_results = iter(results)
        for sample in chunk:
            if isinstance(sample, _Failure):
                self._write_failure(sample)
            else:
                self._write_sample(sample, next(remaining_results))

    def _write_sample(self, sample: _Sample, detections: Detections) -> None:
        self._write_record(detections.to_dict())
        self.image_count += 1
        pixels = sample.image.pixels
        origin = replace(detections.origin, image=pixels, score_thr=self.score_thr)
        confident_detections = Detections(detections, origin).above()
        sample.save_drawing(confident_detections.draw())
        if self.label_writer:
            self.label_writer.add_image(Path(str(detections.file)), detections.frame, pixels, confident_detections)

    def _write_failure(self, failure: _Failure) -> None:
        print(f'Failed to read {failure.path}: {failure.error}', file=sys.stderr)
        self.failed_paths.append(failure.path)
        self._write_record({'file': str(failure.path), 'error': str(failure.error)})

    def _write_record(self, record: dict[str, Any]) -> None:
        self.journal.write(json.dumps(record) + '\n')


def _split_chunks(samples: Iterable[_Sample | _Failure], max_length: int) -> Iterator[_Chunk]:
    chunk: _Chunk = []
    pixel_count = 0
    for sample in samples:
        chunk.append(sample)
        if isinstance(sample, _Sample):
            pixel_count += sample.image.pixels[..., 0].size
        if len(chunk) == max_length or pixel_count >= MAX_CHUNK_PIXELS:
            yield chunk
            chunk = []
            pixel_count = 0
    if chunk:
        yield chunk


def _prefetch_chunks(chunks: Iterator[_Chunk]) -> Iterator[_Chunk]:
    with ThreadPoolExecutor(1) as executor:
        read_chunk: Callable[[], _Chunk] = partial(next, chunks, [])
        pending_read = executor.submit(read_chunk)
        while chunk := pending_read.result():
            pending_read = executor.submit(read_chunk)
            yield chunk


def _convert_journal(journal_path: Path, results_path: Path) -> None:
    """Write the lines of `journal_path` as one JSON list, without holding them in memory."""
    with (
        replace_atomically(results_path) as partial_path,
        partial_path.open('wb') as file,
        journal_path.open('rb') as lines,
    ):
        file.writelines((b', ' if index else b'[') + line.rstrip() for index, line in enumerate(lines))
        file.write(b']')
        file.flush()
        os.fsync(file.fileno())
