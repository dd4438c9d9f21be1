#!/usr/bin/env python
"""The same as `ga-plugin train`."""

import sys

from ga_plugin.cli import main

if __name__ == '__main__':
    sys.exit(main(['train', *sys.argv[1:]]))
