import signal
import sys

from ga_plugin.engine.interruption import _DeferredSignalHook


def test_a_worker_that_exits_on_the_same_signal_prints_no_traceback(monkeypatch):
    """Both signals arrive during one long operator, before Python can process either."""
    hook = _DeferredSignalHook()
    unraisable_errors = []
    sigchld_calls = []
    hook.is_deferring = True
    monkeypatch.setattr(sys, 'unraisablehook', unraisable_errors.append)
    handlers = {signal.SIGTERM: hook.handle_signal, signal.SIGCHLD: lambda *_: sigchld_calls.append(1)}
    previous_handlers = {signum: signal.signal(signum, handler) for signum, handler in handlers.items()}
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, handlers)
        for signum in handlers:
            signal.raise_signal(signum)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, handlers)
    finally:
        for signum, handler in previous_handlers.items():
            signal.signal(signum, handler)
    assert (hook.received_signal, unraisable_errors, sigchld_calls) == (signal.SIGTERM, [], [])
