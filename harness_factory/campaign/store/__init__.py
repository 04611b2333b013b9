"""The files of a campaign's folder."""
