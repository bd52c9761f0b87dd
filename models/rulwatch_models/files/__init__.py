"""Reading tables of cycles from files and DataFrames, and writing predictions as CSV."""
