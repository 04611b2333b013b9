"""Every kind of agent as a trainer: something that makes an agent for any harness."""
