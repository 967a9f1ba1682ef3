"""The report's sections as a page, figures, tables and terminal text."""
