"""Lets an outside agent trade through a harness, over the Model Context Protocol."""
