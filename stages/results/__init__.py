"""What several stages share: their records, and the work of making and reading results."""
