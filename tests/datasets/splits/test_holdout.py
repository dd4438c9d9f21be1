"""An automatic split keeps related images in one subset."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from ga_plugin.datasets.data_source import DataSource
from ga_plugin.datasets.reader import AnnotationReader
from tests.generated_images import draw_fixed_view, draw_random_image, write_dataset


def split_images(images, directory='data'):
    """Return the sets of training and validation file names."""
    write_dataset(directory, images)
    reader = AnnotationReader(lambda _: None)
    splits = DataSource(Path(directory)).get_training_splits(reader)
    train, val = ({image.file_name for image in reader.read(split).images} for split in splits)
    assert sorted([*train, *val]) == sorted(images)
    return train, val


def assert_sources_are_not_split(sources, max_fraction=0.35):
    """`sources` has one dict of images for each source."""
    images = {file_name: image for source in sources for file_name, image in source.items()}
    _, val = split_images(images)
    assert [source for source in map(set, sources) if source & val and source - val] == []
    assert 0.1 <= len(val) / len(images) <= max_fraction


def build_roboflow_copies(index, copy_count=3):
    """The copies have unrelated pixels, as after a strong augmentation."""
    seeds = range(10 * index, 10 * index + copy_count)
    return {f'photo{index}_jpg.rf.{999 - seed:032x}.jpg': draw_random_image(seed) for seed in seeds}


def test_roboflow_copies_stay_in_one_subset():
    assert_sources_are_not_split([build_roboflow_copies(index) for index in range(15)])


def test_copies_under_unrelated_names_stay_in_one_subset():
    def build_copies(index):
        image = draw_random_image(index)
        return {
            f'a{index}.png': image,
            f'b{index}.png': image,
            f'c{index}.jpg': image.resize((96, 96)),
            f'd{index}.png': ImageEnhance.Brightness(image).enhance(0.8),
            f'e{index}.png': image.transpose(Image.Transpose(index % 7)),
        }

    assert_sources_are_not_split([build_copies(index) for index in range(14)])


@pytest.mark.parametrize(
    'pattern',
    [
        'site{video}_frame_{frame:04}.png',
        'site{video}/frame_{frame:06}.png',
        'site{video}_mp4-{frame}_jpg.rf.{video}a{frame}.png',
        'video{video}_{frame}.png',
        'case{video:03}/{video}{frame:03}.png',
    ],
)
def test_frames_of_a_named_video_stay_in_one_subset(pattern):
    assert_sources_are_not_split(
        [
            {pattern.format(video=video, frame=frame): draw_random_image(10 * video + frame) for frame in range(5)}
            for video in range(8)
        ]
    )


def test_numbered_frames_with_continuous_content_stay_in_one_subset():
    videos = [
        {f'{name}_{frame}.png': draw_random_image(seed, shift=frame) for frame in range(8)}
        for seed, name in enumerate('abcdef')
    ]
    assert_sources_are_not_split(videos)


def test_one_of_two_videos_is_held_out():
    videos = [{f'video{seed}_{frame}.png': draw_random_image(seed, frame) for frame in range(12)} for seed in range(2)]
    assert_sources_are_not_split(videos, max_fraction=0.5)


def test_a_single_video_is_split_into_runs_of_consecutive_frames():
    images = {f'frame_{frame}.png': draw_random_image(0, frame) for frame in range(64)}
    _, val = split_images(images)
    is_val = [file_name in val for file_name in images]
    assert 0.1 <= np.mean(is_val) <= 0.35
    assert np.count_nonzero(np.diff(is_val)) <= 4


def test_a_fixed_camera_gets_a_usable_split_that_keeps_copies_in_one_subset():
    views = [draw_fixed_view(3 * index) for index in range(30)]
    assert_sources_are_not_split(
        [{f'IMG_{index:04}.png': view, f'IMG_1{index:03}.jpg': view} for index, view in enumerate(views)]
    )


def test_equal_stems_in_different_directories_are_split_independently():
    assert_sources_are_not_split([{f'case{index:03}/0001.png': draw_random_image(index)} for index in range(100)])


def test_adding_images_and_copies_moves_no_image():
    def build_images(source_count, copy_count):
        images = {f'{index}.png': draw_random_image(1000 + index) for index in range(source_count)}
        for index in range(source_count // 2):
            images |= build_roboflow_copies(index, copy_count)
        return images

    train, val = split_images(build_images(30, 1))
    later_train, later_val = split_images(build_images(50, 2), 'moved')
    assert train < later_train
    assert val < later_val
