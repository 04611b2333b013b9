"""The search: a Factory proposes, an evaluator scores, and a gate decides."""
