"""How well predictions and decisions do on labelled rows."""
