"""HTML reports and Rerun visualisation."""
