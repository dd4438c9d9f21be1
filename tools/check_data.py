#!/usr/bin/env python
"""The same as `ga-plugin check-data`."""

import sys

from ga_plugin.cli import main

if __name__ == '__main__':
    sys.exit(main(['check-data', *sys.argv[1:]]))
