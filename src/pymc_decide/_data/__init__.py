"""Where what users pass in is checked and turned into arrays. No layer above sees a DataFrame."""
