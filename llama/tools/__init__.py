"""Measurements and other jobs that the command line offers."""
