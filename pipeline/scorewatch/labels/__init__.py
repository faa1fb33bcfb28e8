"""Labels that arrive later, in a table of their own."""
