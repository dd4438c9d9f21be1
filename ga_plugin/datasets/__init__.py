"""From annotation files in any format to MMDetection datasets."""
