#!/usr/bin/env python
"""The same as `ga-plugin sweep`."""

import sys

from ga_plugin.cli import main

if __name__ == '__main__':
    sys.exit(main(['sweep', *sys.argv[1:]]))
