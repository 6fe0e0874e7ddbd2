"""Every env family, behind two small interfaces in ``base``: one that compiles, and one that Python steps."""
