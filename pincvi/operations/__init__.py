"""What a programme does once scores have gone out. docs/operations.md walks through it."""
