"""Access the dataset inside mmengine's wrappers."""

from typing import Any


def unwrap_dataset(dataset: Any) -> Any:
    """Return the dataset inside wrappers such as `RepeatDataset`."""
    while hasattr(dataset, 'dataset'):
        dataset = dataset.dataset
    return dataset
