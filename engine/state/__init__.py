"""What the engine remembers. Each struct says which module writes it."""
