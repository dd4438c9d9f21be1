import hashlib
import threading
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import huggingface_hub
import pytest
import torch
from mmdet.models import ResNet
from safetensors.torch import save, save_file
from torchvision.models import resnet18

from ga_plugin.config.loading import load_config
from ga_plugin.errors import InputError
from ga_plugin.models.backbones import hub_weights
from ga_plugin.models.introspection import fill_defaults

INIT_CFG = dict(type='ga_plugin.HubWeights', repo='some/weights')
PINNED_REPO = 'timm/resnet18.tv_in1k'
PINNED_REVISION = 'bbd144b3e5565108aad885f145491d11bc6ce807'
OTHER_REVISION = '1' * 40
PINNED_CONTENT = save({'weight': torch.zeros(2)})
OTHER_CONTENT = save({'weight': torch.ones(2)})


class MockHubHandler(BaseHTTPRequestHandler):
    """Serves a repository whose main branch has other weights than `PINNED_REVISION`."""

    def do_HEAD(self):
        self.server.request_count += 1
        is_pinned = f'/resolve/{PINNED_REVISION}/' in self.path
        self.content = PINNED_CONTENT if is_pinned else OTHER_CONTENT
        self.send_response(200)
        self.send_header('X-Repo-Commit', PINNED_REVISION if is_pinned else OTHER_REVISION)
        self.send_header('ETag', hashlib.sha256(self.content).hexdigest())
        self.send_header('Content-Length', len(self.content))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        if not self.server.drops_connection:
            self.wfile.write(self.content)


@pytest.fixture
def hub_server(monkeypatch, tmp_path):
    """Points the real client at a local server and an empty cache."""
    server = HTTPServer(('127.0.0.1', 0), MockHubHandler)
    server.request_count = 0
    server.drops_connection = False
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    download = partial(huggingface_hub.hf_hub_download, endpoint=f'http://127.0.0.1:{server.server_port}', token=False)
    monkeypatch.setattr(hub_weights, 'hf_hub_download', download)
    monkeypatch.setattr(huggingface_hub.constants, 'HF_HUB_CACHE', str(tmp_path / 'hub'))
    monkeypatch.setattr(huggingface_hub.constants, 'HF_HUB_OFFLINE', False)
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def reference_model(monkeypatch):
    model = resnet18().eval()
    save_file(model.state_dict(), 'weights.safetensors')
    monkeypatch.setattr(hub_weights, 'hf_hub_download', lambda *_, **__: 'weights.safetensors')
    return model


def test_the_backbone_computes_what_torchvision_does(reference_model):
    backbone = ResNet(18, init_cfg=INIT_CFG)
    image = torch.randn(1, 3, 64, 64)
    backbone.init_weights()
    backbone.eval()
    torch.testing.assert_close(backbone(image)[-1], torch.nn.Sequential(*list(reference_model.children())[:-2])(image))


@pytest.mark.usefixtures('reference_model')
def test_weights_of_another_depth_are_rejected():
    with pytest.raises(InputError, match='do not fit the backbone'):
        ResNet(34, init_cfg=INIT_CFG).init_weights()


def test_a_dropped_download_raises_an_input_error_and_can_be_repeated(hub_server, monkeypatch):
    monkeypatch.setattr(time, 'sleep', lambda _: None)  # the client's delay between retries
    hub_server.drops_connection = True
    with pytest.raises(InputError, match="Cannot fetch 'some/weights'"):
        hub_weights.fetch_weights('some/weights')
    hub_server.drops_connection = False
    assert Path(hub_weights.fetch_weights('some/weights')).read_bytes() == OTHER_CONTENT


def test_the_pinned_revision_is_downloaded_once_although_main_has_other_weights(hub_server):
    hub_weights.hf_hub_download(PINNED_REPO, 'model.safetensors')
    path = hub_weights.fetch_weights(PINNED_REPO)
    assert Path(path).read_bytes() == PINNED_CONTENT
    hub_server.request_count = 0
    assert hub_weights.fetch_weights(PINNED_REPO) == path
    assert hub_server.request_count == 0


def test_the_pinned_weights_are_used_offline_from_a_cache_of_another_commit(hub_server, monkeypatch):
    pinned = hub_weights.PinnedWeights(PINNED_REVISION, hashlib.sha256(OTHER_CONTENT).hexdigest())
    monkeypatch.setitem(hub_weights.PINNED_WEIGHTS, PINNED_REPO, pinned)
    path = hub_weights.hf_hub_download(PINNED_REPO, 'model.safetensors')
    hub_server.request_count = 0
    assert hub_weights.fetch_weights(PINNED_REPO) == path
    assert hub_server.request_count == 0


@pytest.mark.usefixtures('hub_server')
def test_a_truncated_cached_file_is_rejected():
    path = Path(hub_weights.fetch_weights('some/weights'))
    path.write_bytes(OTHER_CONTENT[:-1])
    with pytest.raises(InputError, match='is not a valid safetensors file'):
        hub_weights.fetch_weights('some/weights')


def test_the_weights_of_the_packaged_configs_are_pinned():
    repos = set()
    for name in ('presets/fast.py', 'presets/accurate.py', 'presets/frozen/fast.py', 'presets/frozen/accurate.py'):
        backbone = fill_defaults(load_config(name).model.backbone)
        repos |= {f'timm/{backbone["model_name"]}', f'timm/{backbone["detail_name"]}'}
    for name in ('compact/rpn_r18_fpn.py', 'coco/rpn_r50_fpn_1x.py'):
        repos.add(load_config(name).model.backbone.init_cfg.repo)
    assert repos == set(hub_weights.PINNED_WEIGHTS)
