"""What turns features into scores and boxes."""
