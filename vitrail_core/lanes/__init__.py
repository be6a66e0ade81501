"""Lanes: TuSimple's files and metric, which need no torch, and LSTR's curve."""
