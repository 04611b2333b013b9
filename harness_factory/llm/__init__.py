"""Language models as agents and as the Factory.

An agent's prompt begins with what is the same at every decision, so that a server can cache it. What it says of each
action's typical outcome comes from data before the episodes that are scored.

Every call carries a schema that allows only legal answers, and every reply is checked too, as some servers ignore
schemas. A mutation's schema is one flat object of enums and numbers, because some providers refuse recursion, arrays or
bounds. It cannot rule out the same term twice, or a difference of two units, so such a proposal is invalid.
"""
