"""The guided heads."""
