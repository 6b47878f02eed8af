"""What a programme does once scores have gone out. docs/how-to/audit.md walks through it."""
