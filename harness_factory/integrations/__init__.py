"""Ways in for other tools: Minari data sets, and agents that speak the Model Context Protocol."""
