"""The `gequiv` command."""
