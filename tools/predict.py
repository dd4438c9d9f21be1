#!/usr/bin/env python
"""The same as `ga-plugin predict`."""

import sys

from ga_plugin.cli import main

if __name__ == '__main__':
    sys.exit(main(['predict', *sys.argv[1:]]))
