"""What a whole run will cost, from short trials before it starts."""
