"""A model as the operations that it really executes, and one table of rules for them."""
