"""Agon: a learned arbiter among six schedulers."""
