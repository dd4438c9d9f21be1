#!/usr/bin/env python
"""The same as `ga-plugin draw-anchors`."""

import sys

from ga_plugin.cli import main

if __name__ == '__main__':
    sys.exit(main(['draw-anchors', *sys.argv[1:]]))
