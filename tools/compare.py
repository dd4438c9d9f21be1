#!/usr/bin/env python
"""The same as `ga-plugin compare`."""

import sys

from ga_plugin.cli import main

if __name__ == '__main__':
    sys.exit(main(['compare', *sys.argv[1:]]))
