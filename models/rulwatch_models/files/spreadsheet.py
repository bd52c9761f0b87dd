"""Keeps users' text from being run by the spreadsheet that opens a CSV file."""


def as_text(cell: str) -> str:
    """Put an apostrophe before a cell that begins like a formula."""
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
