"""Admission and routing in front of stock engines."""
