"""Calibration of the judge against human labels and user outcomes."""
