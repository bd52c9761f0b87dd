"""What a cycle is: its channels, their names, tables of cycles, and which cycles to admit."""
