"""Lets an outside agent trade through a harness, or search for one, over the Model Context Protocol."""
