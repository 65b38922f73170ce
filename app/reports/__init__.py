"""Charts, the points card and the self-contained HTML reports."""
