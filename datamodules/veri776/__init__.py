"""VeRi-776, Market-1501, and folders like theirs."""
