"""The papers' methods and ours, as plain functions."""
