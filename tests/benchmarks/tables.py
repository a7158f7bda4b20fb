"""What all the studies print."""


def print_table(rows):
    """A list of dicts as a Markdown table."""
    names = list(rows[0])
    for cells in [names, ["---"] * len(names), *([row[name] for name in names] for row in rows)]:
        print("|", " | ".join(f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells), "|")
    print(flush=True)
