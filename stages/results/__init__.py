"""What stages hand to one another: a typed record each, and the readers of what it names."""
