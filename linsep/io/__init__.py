"""Files: maps, tables, the run file and results."""
