"""Keeps users' text from being run by the spreadsheet that opens a CSV file."""


def as_text(cell: str) -> str:
    """Put an apostrophe before a cell that begins like a formula."""
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def unguarded(cell: str) -> str:
    """The inverse of `as_text`, so that a name in our own CSV reads back as it was."""
    bare = cell.removeprefix("'")
    return bare if as_text(bare) == cell else cell
