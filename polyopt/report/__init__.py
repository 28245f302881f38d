"""The report: what to find out about a clustering, and the page that says it."""
