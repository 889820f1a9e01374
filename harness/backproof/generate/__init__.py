"""Build a case, draw its data and measure its scales. Needs no framework."""
