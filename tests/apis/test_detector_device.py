from pathlib import Path

import numpy as np
import torch

from ga_plugin import Detector

SAMPLES = Path(__file__).parents[1] / 'samples'


def test_a_cpu_detector_does_not_initialize_cuda(monkeypatch):
    def fail_cuda_init():
        raise AssertionError('CUDA was initialized')

    monkeypatch.setattr(torch.cuda, 'is_available', lambda: True)
    monkeypatch.setattr(torch.cuda, 'device_count', lambda: 1)
    monkeypatch.setattr(torch.cuda, '_lazy_init', fail_cuda_init)
    detector = Detector(SAMPLES / 'tiny.py', SAMPLES / 'checkpoint_v1.pth', device='cpu')
    detector(np.zeros((64, 64, 3), np.uint8))
    assert detector.config.device == 'cpu'
