"""Where inputs come from, which of them are drawn, and what their classes are."""
