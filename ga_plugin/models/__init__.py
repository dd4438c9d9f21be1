"""The components that MMDetection's registries build."""
