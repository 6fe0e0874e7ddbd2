"""How a comparison is shown: its tables, its figures and its page."""
