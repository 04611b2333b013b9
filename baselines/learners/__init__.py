"""The built-in learners, which fit each action's advantage from paired rollouts.

The default learner samples the states that its base policy reaches with a little exploration. From each it plays every
action once, and then the base to the end, on the same events. It keeps a mean advantage for each place of our order in
the book, so that a small, reliable gain in one place is not lost in the noise of the others.
"""
