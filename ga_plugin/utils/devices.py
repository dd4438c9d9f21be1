"""Select the device that a command runs on."""

import torch

from ga_plugin.errors import InputError


def select_device(name: str | None) -> torch.device:
    """Return the device `name` after checking that it is usable. The default is CUDA if available, else the CPU."""
    try:
        device = torch.device(name or ('cuda' if torch.cuda.is_available() else 'cpu'))
        torch.empty(0, device=device)
    except (AssertionError, ImportError, RuntimeError) as error:
        raise InputError(f"PyTorch cannot use the device '{name}': {str(error).splitlines()[0]}") from error
    return device
