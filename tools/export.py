#!/usr/bin/env python
"""The same as `ga-plugin export`."""

import sys

from ga_plugin.cli import main

if __name__ == '__main__':
    sys.exit(main(['export', *sys.argv[1:]]))
