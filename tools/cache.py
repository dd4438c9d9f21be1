#!/usr/bin/env python
"""The same as `ga-plugin cache`."""

import sys

from ga_plugin.cli import main

if __name__ == '__main__':
    sys.exit(main(['cache', *sys.argv[1:]]))
