"""What the user asked for: the settings' shapes, and how a TOML file and flags become them."""
