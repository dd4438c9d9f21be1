"""Archiving a previous run, with text files in place of checkpoints."""

import errno
import itertools
import os
import shutil
from pathlib import Path

import pytest

from ga_plugin.checkpoint import work_dir
from ga_plugin.errors import InputError

WORK_DIR = Path('run')


class SimulatedKill(BaseException):
    pass


def write_run(run_name, directory=WORK_DIR, checkpoint_directory=WORK_DIR):
    """Write the files of a run. Each checkpoint and the model contain `run_name`."""
    directory.mkdir(parents=True, exist_ok=True)
    checkpoint_directory.mkdir(parents=True, exist_ok=True)
    for name in ('epoch_1.pth', 'epoch_2.pth'):
        (checkpoint_directory / name).write_text(f'{run_name} {name}')
    (directory / 'model.safetensors').write_text(f'{run_name} model')
    (directory / 'last_checkpoint').write_text(str(checkpoint_directory.absolute() / 'epoch_2.pth'))


def write_legacy_runs():
    write_run('first', WORK_DIR / 'earlier_1')
    write_run('second', WORK_DIR / 'earlier_2', WORK_DIR / '20260101_000002')
    write_run('third', WORK_DIR, WORK_DIR / '20260101_000003')


def archive_current_run():
    work_dir.archive_run(WORK_DIR, sorted(WORK_DIR.glob('*.pth')))


def find_intact_runs(root=WORK_DIR):
    """Return the name of the run in each directory that has a last checkpoint, which must match its model."""
    run_names = {}
    for directory in [root, *root.glob('earlier_*')]:
        if checkpoint := work_dir.find_last_checkpoint(directory):
            run_name = (directory / 'model.safetensors').read_text().split()[0]
            assert checkpoint.read_text() == f'{run_name} epoch_2.pth'
            run_names[directory.name] = run_name
    return run_names


def read_all_contents():
    paths = [*WORK_DIR.rglob('*.pth'), *WORK_DIR.rglob('*.safetensors')]
    return {path.read_text() for path in paths if not path.parent.name.startswith('.')}


def kill_at_call(monkeypatch, call_index):
    """Make the file operation with the index `call_index` raise `SimulatedKill`."""
    call_indices = itertools.count()

    def wrap_operation(operation):
        def run_operation(*args, **kwargs):
            if next(call_indices) == call_index:
                raise SimulatedKill
            return operation(*args, **kwargs)

        return run_operation

    for owner, name in ((os, 'link'), (Path, 'rename'), (Path, 'replace'), (Path, 'unlink')):
        monkeypatch.setattr(owner, name, wrap_operation(getattr(owner, name)))


def reject_hard_link(*_):
    raise OSError(errno.EPERM, 'Operation not permitted')


@pytest.mark.parametrize('has_hard_links', [True, False])
@pytest.mark.parametrize('is_legacy', [False, True])
def test_every_run_is_intact_after_a_kill_at_any_file_operation(monkeypatch, is_legacy, has_hard_links):
    if not has_hard_links:
        monkeypatch.setattr(os, 'link', reject_hard_link)
    for call_index in itertools.count():
        shutil.rmtree(WORK_DIR, ignore_errors=True)
        if is_legacy:
            write_legacy_runs()
        else:
            write_run('first')
        expected_runs = set(find_intact_runs().values())
        expected_contents = read_all_contents()
        with monkeypatch.context() as patch:
            kill_at_call(patch, call_index)
            try:
                archive_current_run()
                break
            except SimulatedKill:
                pass
        assert set(find_intact_runs().values()) == expected_runs
        assert read_all_contents() == expected_contents

        archive_current_run()
        write_run('new')
        assert set(find_intact_runs().values()) == {*expected_runs, 'new'}
        assert read_all_contents() > expected_contents
    assert call_index > 5


def test_a_legacy_directory_opens_after_a_move_and_after_a_new_run():
    write_legacy_runs()
    expected_runs = dict(earlier_1='first', earlier_2='second')
    assert find_intact_runs(WORK_DIR.rename('moved')) == dict(expected_runs, moved='third')
    Path('moved').rename(WORK_DIR)
    archive_current_run()
    write_run('new')
    assert find_intact_runs() == dict(expected_runs, earlier_3='third', run='new')


def test_legacy_checkpoints_without_a_pointer_file_get_their_own_archive():
    write_legacy_runs()
    shutil.rmtree(WORK_DIR / 'earlier_1')
    expected_contents = read_all_contents()
    archive_current_run()
    assert find_intact_runs() == dict(earlier_2='second', earlier_3='third')
    assert read_all_contents() == expected_contents


def test_an_archive_never_uses_the_checkpoint_of_the_next_run():
    write_run('first')
    archive_current_run()
    write_run('new')
    (WORK_DIR / 'earlier_1/epoch_2.pth').unlink()
    with pytest.raises(InputError, match='does not exist'):
        work_dir.find_last_checkpoint(WORK_DIR / 'earlier_1')
