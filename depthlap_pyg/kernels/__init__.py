"""Compiled loops for a CPU. They change no formula: each file names the plain code that it stands in for."""
