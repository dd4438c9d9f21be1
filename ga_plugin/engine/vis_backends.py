"""Adapt the visualization backends of a config, so that each works with our metrics and none replaces scalars.json."""

import re
from pathlib import Path
from typing import Any

from mmengine.visualization import MLflowVisBackend as MMEngineMLflowVisBackend

from ga_plugin.utils.config_tree import get_type_name

INVALID_MLFLOW_CHARACTERS = re.compile(r'[^\w\-. /]')


class MLflowVisBackend(MMEngineMLflowVisBackend):
    """mmengine's backend, with metric names that MLflow accepts: `AR@100` becomes `AR_at_100`."""

    def __init__(self, save_dir: str, tracking_uri: str | None = None, **kwargs: Any):
        if tracking_uri is None:  # mmengine would select the file store, which current MLflow releases refuse.
            tracking_uri = f'sqlite:///{Path(save_dir, "mlflow.db").absolute()}'
            kwargs = {
                'exp_name': 'ga-plugin',
                'artifact_location': Path(save_dir, 'mlruns').absolute().as_uri(),
                **kwargs,
            }
        super().__init__(save_dir, tracking_uri=tracking_uri, **kwargs)

    def add_scalar(self, name: str, value: Any, step: int = 0, **kwargs: Any) -> None:
        self.add_scalars({name: value}, step)

    def add_scalars(self, scalar_dict: dict[str, Any], step: int = 0, *args: Any, **kwargs: Any) -> None:
        scalars = {
            INVALID_MLFLOW_CHARACTERS.sub('_', name.replace('@', '_at_')): value for name, value in scalar_dict.items()
        }
        super().add_scalars(scalars, step, *args, **kwargs)

    def close(self) -> None:
        """A second call does nothing. In mmengine's backend, it would start another MLflow run."""
        if hasattr(self, '_mlflow') and self._mlflow.active_run():
            super().close()


def adapt_backend_cfgs(backend_cfgs: Any) -> list[dict[str, Any]]:
    """Return a visualizer's `vis_backends`, one config or a list, with our MLflow backend and a `LocalVisBackend`."""
    backend_cfgs = [backend_cfgs] if isinstance(backend_cfgs, dict) else list(backend_cfgs or ())
    if 'LocalVisBackend' not in map(get_type_name, backend_cfgs):
        backend_cfgs.append({'type': 'LocalVisBackend'})
    return [
        {**backend_cfg, 'type': MLflowVisBackend}
        if get_type_name(backend_cfg) == 'MLflowVisBackend'
        else {**backend_cfg}
        for backend_cfg in backend_cfgs
    ]
