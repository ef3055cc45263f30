"""How close a method comes to a long run of draws: the measure of `compile`, `adapt` and the verdict."""
