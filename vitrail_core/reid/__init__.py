"""Re-identification: its datasets' files, its protocol, and what DMT does with a test set's features.

Features are [N, D]: those of the queries, then those of the gallery.
"""
