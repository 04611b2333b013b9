"""What a Factory reads and returns, and the Factories that need no language model.

The open search never scores a harness twice: a repeated submission gets the earlier record. That is what lets a Factory
that drives the search be resumed, by running it again from its beginning.

Tuning and queries do not call the agent. They play a stand-in, which is a learner's base policy, or the action that any
other agent chose most under the parent harness.

The default Factory tries ``forecast`` early, because a resting order loses most when the price runs away from it. The
signs of that are many and weak, and fade before the agent's next decision, so a guard must read their sum at every
event.
"""
