"""What the HTML page is made of: its data, templates, styles and scripts."""
