"""From files as their writers left them to checked rows."""
