"""From a config file and flags to a config that is ready to build."""
