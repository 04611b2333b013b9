"""Campaigns: the loop, its gate and audit, the ledger, and the verdict."""
