"""Show the path and size of the cache, or clear it."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument('--clear', action='store_true', help='delete every cache entry')


def run_command(arguments: Namespace) -> None:
    from ga_plugin.apis.cache import report_cache

    print(report_cache(arguments.clear))
