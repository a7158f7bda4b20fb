"""Saving a model: its record, the netCDF file that holds it, and the migration of older files."""
