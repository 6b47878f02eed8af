"""Reading a Q-matrix in any layout."""
