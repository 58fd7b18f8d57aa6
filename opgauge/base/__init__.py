"""What every other folder uses: errors, limits, and the bases of models."""
