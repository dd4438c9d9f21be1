"""Drawing, plots, the report, and the hooks that write them."""
