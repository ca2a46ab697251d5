"""Training by gradient descent: labels, batches, and the one loop."""
