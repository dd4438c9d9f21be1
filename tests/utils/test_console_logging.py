import io
import logging
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from uuid import uuid4

from mmengine.logging import MMLogger

from ga_plugin.utils.logging import VerboseMessage, capture_warnings, configure_console_handler, log_info


def test_the_console_shows_selected_records_and_the_log_file_has_all():
    logger = MMLogger.get_instance(uuid4().hex, log_file='run.log')
    configure_console_handler(logger)
    original_showwarning = warnings.showwarning
    with redirect_stdout(io.StringIO()) as stdout, capture_warnings():
        log_info('user message')
        log_info(VerboseMessage('verbose message'))
        logger.info('library message')
        logger.warning('library warning')
        logger.warning('"FileClient" will be deprecated')
        warnings.warn('python warning', stacklevel=1)
    assert stdout.getvalue() == 'user message\nlibrary warning\n'
    log_text = Path('run.log').read_text()
    for message in ('user message', 'verbose message', 'library message', 'FileClient', 'UserWarning: python warning'):
        assert message in log_text
    assert type(logger.handlers[0]) is logging.StreamHandler
    assert warnings.showwarning is original_showwarning
