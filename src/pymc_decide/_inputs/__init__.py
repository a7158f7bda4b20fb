"""The one place where what users pass in is checked and turned into arrays."""
