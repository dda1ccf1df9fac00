"""Reporters observe events and decide nothing."""
