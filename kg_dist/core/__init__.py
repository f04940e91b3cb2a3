"""What every layer uses: errors, events, hashing, paths and text."""
