"""Reference policies, the embedded learner and Stable-Baselines3 training.

``learners`` holds the built-in learners, ``feature_models`` the models behind fitted features, and ``saved`` the stored
form of an agent. ``comparison`` scores policies, always through ``score_policies``: it plays them under each of some
conditions, on the same episodes as the best static policy. Feature models stay the same under all conditions.

The default learner reuses its rollouts across harnesses with the same base action and guards, and its trees across
those with the same slots.

``ADVICE`` is the default learner, fitted for the harness's offsets and without its guards. A campaign that starts from
a saved agent fits it anew only if the offsets or the fallback change. ``MID_FORECAST`` takes its penalty from
cross-validation over stretches of time, which shrinks it to 0 if it predicts nothing. ``STOIKOV_MICROPRICE`` counts
each step a second time with bids and asks swapped, which removes the trend.
"""
