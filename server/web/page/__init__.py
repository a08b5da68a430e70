"""The web page at /: its files, and the routes that only it calls. Those are no stable interface."""
