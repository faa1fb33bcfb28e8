"""Drift, estimates, alerts and gates, all from stored results."""
