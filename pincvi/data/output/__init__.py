"""Writing tables and files, and reading scores back."""
