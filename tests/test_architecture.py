import ast
import subprocess
import sys
from pathlib import Path

import pytest

import ga_plugin

PACKAGE_DIR = Path(ga_plugin.__file__).parent


def iter_imports(package_name):
    for path in (PACKAGE_DIR / package_name).rglob('*.py'):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f'{node.module}.{alias.name}' for alias in node.names)


def test_core_imports_only_torch_and_torchvision():
    external_packages = {name.split('.')[0] for name in iter_imports('core') if not name.startswith('ga_plugin.core.')}
    assert external_packages - sys.stdlib_module_names == {'torch', 'torchvision'}


@pytest.mark.parametrize('script', sorted((PACKAGE_DIR.parent / 'tools').glob('*.py')), ids=lambda path: path.stem)
def test_help_does_not_import_torch(script):
    process = subprocess.run([sys.executable, '-X', 'importtime', script, '--help'], capture_output=True, text=True)
    assert process.stdout.startswith(f'usage: ga-plugin {script.stem.replace("_", "-")}')
    assert 'torch' not in process.stderr
