"""From what users pass to the rows that the core reads, or to an error that says why not."""
