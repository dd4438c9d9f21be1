#!/usr/bin/env python
"""The same as `ga-plugin test`."""

import sys

from ga_plugin.cli import main

if __name__ == '__main__':
    sys.exit(main(['test', *sys.argv[1:]]))
