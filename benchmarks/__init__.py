"""Timings and accuracy beside other tools. Not part of the installed package."""
