#!/usr/bin/env python
"""The same as `ga-plugin benchmark`."""

import sys

from ga_plugin.cli import main

if __name__ == '__main__':
    sys.exit(main(['benchmark', *sys.argv[1:]]))
