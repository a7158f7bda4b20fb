"""Normal and Student-t classes, for numeric columns."""
