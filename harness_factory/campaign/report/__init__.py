"""Shows a campaign: as text, as charts, and as a page."""
