"""Other libraries' models, as models of ours."""
