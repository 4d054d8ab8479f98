"""Baselines and JSON reports. schema.py declares the file formats."""
