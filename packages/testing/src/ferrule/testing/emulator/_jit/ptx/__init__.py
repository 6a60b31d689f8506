"""Instructions of inline PTX, one family a file. See `table` and `assembly`."""
