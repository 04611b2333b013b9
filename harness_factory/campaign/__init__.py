"""Campaigns: the loop, its gate and audit, the ledger, and the verdict.

Neither training nor a Factory can read the test split, because each is given tapes that have been cut short. With a
Stable-Baselines3 agent, every harness gets a new network with the same seed and steps, so that extra training is never
mistaken for a better harness.

The ledger is only appended to. ``seal.json`` marks the end of the search, and ``result.json`` is written last.
``scripts/kill_and_resume.py`` checks that a campaign which is killed at random moments ends as an unbroken one does.

At another latency or fee, a parent order's bar is the cheapest of the schedules that were tuned for the task under each
peg, tuned again. ``evaluate`` tunes every schedule again, which is slower and can find a cheaper one.

A walk-forward's folds may run on Ray. Turning off Ray's usage statistics does not keep a cluster from contacting
outside addresses, its name server among them. ``tests/scale/test_ray.py`` has the settings for a cluster on loopback.
"""
