"""What a cycle is, and how it becomes a prediction."""
