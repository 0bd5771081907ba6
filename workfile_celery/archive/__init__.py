"""Ended runs in SQL."""
