import json
import random
from pathlib import Path

import pytest

from ga_plugin.datasets.formats.coco import read_coco
from ga_plugin.errors import InputError

NAMES = ['cat', 'élan', '魚']


def generate_export(rng):
    """Return COCO content with random ids, order and number types, and its (file, class, box) triples."""

    def randomize_type(number):
        return rng.choice([number, str(number), float(number)])

    category_ids = rng.sample(range(50), 3)
    image_ids = [rng.randrange(2**45) for _ in range(4)]
    expected = [(rng.randrange(4), rng.randrange(3), tuple(rng.sample(range(99), 4))) for _ in range(20)]
    content = dict(
        categories=[
            dict(id=randomize_type(identifier), name=name) for identifier, name in zip(category_ids, NAMES, strict=True)
        ],
        images=[
            dict(id=randomize_type(identifier), file_name=f'a\\{index}.jpg')
            for index, identifier in enumerate(image_ids)
        ],
        annotations=[
            dict(
                id=0,
                image_id=randomize_type(image_ids[image]),
                category_id=randomize_type(category_ids[label]),
                bbox=[*map(randomize_type, box)],
            )
            for image, label, box in expected
        ],
    )
    for records in content.values():
        rng.shuffle(records)
    return content, sorted((f'a/{image}.jpg', NAMES[label], box) for image, label, box in expected)


def read_boxes(content):
    Path('a.json').write_text(json.dumps(content))
    images = read_coco(Path('a.json')).images
    return sorted(
        (image.file_name, annotation.name, annotation.bbox) for image in images for annotation in image.annotations
    )


def test_ids_order_and_number_types_do_not_affect_the_result(seed):
    content, expected = generate_export(random.Random(seed))
    assert read_boxes(content) == expected


INVALID_VALUES = [None, '', 'x', [], [1], {}, -1, 10**400, float('inf'), True]
EMPTY_VALUES = [None, '', [], {}]
# For each field, the values among INVALID_VALUES that the reader tolerates. Every other one must raise.
ACCEPTED_VALUES = {
    ('categories', 'id'): [],
    ('categories', 'name'): INVALID_VALUES,
    ('images', 'id'): [],
    ('images', 'file_name'): ['', 'x'],
    ('images', 'width'): [*EMPTY_VALUES, -1, float('inf'), True],  # compared with the image file later
    ('annotations', 'id'): INVALID_VALUES,
    ('annotations', 'image_id'): [],
    ('annotations', 'category_id'): [],
    ('annotations', 'bbox'): [],
    ('annotations', 'area'): [*EMPTY_VALUES, -1, float('inf'), True],
    ('annotations', 'iscrowd'): INVALID_VALUES,
}


@pytest.mark.parametrize(('section', 'key'), ACCEPTED_VALUES)
def test_a_corrupt_field_either_raises_with_its_record_or_loses_no_box(section, key):
    for value in INVALID_VALUES:
        content, expected = generate_export(random.Random(0))
        content[section][0][key] = value
        if value in ACCEPTED_VALUES[section, key]:
            assert sorted(box for *_, box in read_boxes(content)) == sorted(box for *_, box in expected)
        else:
            with pytest.raises(InputError, match=r'a\.json: (images|annotations)\[\d+\]'):
                read_boxes(content)
