"""What every study shares, and the commands that train on a whole dataset."""
