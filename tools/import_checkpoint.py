#!/usr/bin/env python
"""The same as `ga-plugin import-checkpoint`."""

import sys

from ga_plugin.cli import main

if __name__ == '__main__':
    sys.exit(main(['import-checkpoint', *sys.argv[1:]]))
