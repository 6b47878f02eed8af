"""From an opened table to people's right, wrong and missing answers."""
