"""Split a validation set from a training file, so that no hyperparameter is tuned on the reported data.

    python benchmarks/holdout.py DATA/train.json OUT_DIR

Images whose names have the same prefix before the first '_', such as the pages of one book, form a group. Every
fifth group goes to the validation set. Train with `--data OUT_DIR --images DATA/images`.
"""

import json
import sys
from pathlib import Path


def main(annotation_path: Path, output_dir: Path) -> None:
    dataset = json.loads(annotation_path.read_bytes())
    group_by_image_id = {image['id']: image['file_name'].partition('_')[0] for image in dataset['images']}
    groups = set(group_by_image_id.values())
    val_groups = set(sorted(groups)[4::5])
    output_dir.mkdir(parents=True, exist_ok=True)
    for split, split_groups in (('train', groups - val_groups), ('val', val_groups)):
        image_ids = {image_id for image_id, group in group_by_image_id.items() if group in split_groups}
        images = [image for image in dataset['images'] if image['id'] in image_ids]
        annotations = [annotation for annotation in dataset['annotations'] if annotation['image_id'] in image_ids]
        (output_dir / f'{split}.json').write_text(json.dumps({**dataset, 'images': images, 'annotations': annotations}))
        print(f'{split}: {len(images)} images, {len(annotations)} boxes')


if __name__ == '__main__':
    main(Path(sys.argv[1]), Path(sys.argv[2]))
