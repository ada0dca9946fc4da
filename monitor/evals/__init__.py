"""Offline evals: run an agent on a suite of cases, grade the results and compare runs."""
