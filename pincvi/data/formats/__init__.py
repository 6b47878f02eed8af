"""Opening a table in any format, as named columns in batches of rows."""
