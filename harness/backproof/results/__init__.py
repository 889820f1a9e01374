"""What a run finds out, as data. `backproof.reports` lays it out for people."""
